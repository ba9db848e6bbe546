"""Tables 2 and 3: the effects of 401(k) eligibility and participation on net financial assets."""

from protocol import paper_learners, replicate

import dmlformula as dml

data = dml.datasets.load_401k()
dummies = "marr + twoearn + db + pira + hown"
controls = f"age + inc + educ + fsize + {dummies}"
powers = (
    "poly(age, 6, raw=True) + poly(inc, 8, raw=True)"
    " + poly(educ, 4, raw=True) + poly(fsize, 2, raw=True)"
)
learners = paper_learners(
    f"({powers} + {dummies})**2",
    units=8,
    decay=0.01,
    ensemble=["Lasso", "Boosting", "Forest", "Net"],
)

replicate(2, dml.irm, f"net_tfa ~ e401 | {controls}", data, learners, trim=0.01)
replicate(2, dml.plr, f"net_tfa ~ e401 | {controls}", data, learners)
replicate(3, dml.iivm, f"net_tfa ~ p401 | {controls} | e401", data, learners, trim=0.01)
