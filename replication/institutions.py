"""Table 4: the effect of institutions on income, with settler mortality as the instrument."""

from protocol import paper_learners, replicate

import dmlformula as dml

data = dml.datasets.load_ajr()
controls = "Latitude + Latitude2 + Africa + Asia + Namer + Samer"
learners = paper_learners(
    f"({controls})**2", units=2, decay=0.01, ensemble=["Lasso", "Boosting", "Forest"]
)

replicate(4, dml.pliv, f"GDP ~ Exprop | {controls} | logMort", data, learners)
