"""Table 1: the effect of a cash bonus on the length of unemployment."""

from protocol import paper_learners, replicate

import dmlformula as dml

data = dml.datasets.load_bonus()
controls = (
    "female + black + othrace + C(dep) + q2 + q3 + q4 + q5 + q6"
    " + agelt35 + agegt54 + durable + lusd + husd"
)
learners = paper_learners(
    f"({controls})**2",
    units=2,
    decay=0.02,
    ensemble=["Lasso", "Boosting", "Forest", "Net"],
)

formula = f"np.log(inuidur1) ~ tg | {controls}"
replicate(1, dml.irm, formula, data, learners, trim=0.01)
# The paper's text takes the treated share as the propensity, as the bonus was randomised.
share = dml.Known(data.tg.mean())
known = {name: {"outcome": own, "treatment": share} for name, own in learners.items()}
replicate(1, dml.irm, formula, data, known, variant="-share")
replicate(1, dml.plr, formula, data, learners)
