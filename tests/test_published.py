"""Figures that others have published."""

import numpy as np
import pandas as pd
import pytest
from support import public_file

import dmlformula as dml

BIRTHS = "bweight ~ mbsmoke | prenatal1 + mmarried + fbaby + mage + medu"
JTPA = "sex + age + married + black + hispanic"
SIPP = "tw + age + inc + fsize + educ + db + marr + twoearn + pira + hown"

# DoubleML for R with least squares and plain logit, as recorded in cert/DoubleML_results.csv of
# Stata's ddml (github.com/aahrens1/ddml).
FIXED_FOLDS = [
    ("cattaneo2.csv", "ate", BIRTHS, -231.81039024064955, 23.482048842943414),
    ("cattaneo2.csv", "att", BIRTHS, -222.65166505529044, 23.53672662923363),
    ("cattaneo2.csv", "plr", BIRTHS, -222.32395689212981, 22.5510985563888),
    (
        "jtpa.csv",
        "iivm",
        f"earnings ~ training | {JTPA} | assignmt",
        1767.3305120095997,
        513.3541241525984,
    ),
    (
        "jtpa.csv",
        "pliv",
        f"earnings ~ training | {JTPA} | assignmt",
        1737.9958309658205,
        512.0937971974686,
    ),
    ("jtpa.csv", "ate", f"earnings ~ assignmt | {JTPA}", 1108.204663037216, 322.32681300406495),
    ("jtpa.csv", "att", f"earnings ~ assignmt | {JTPA}", 1125.4739812937125, 322.94628781706905),
    ("jtpa.csv", "plr", f"earnings ~ assignmt | {JTPA}", 1090.0380191788256, 321.60166095638897),
    ("401k", "plr", f"net_tfa ~ e401 | {SIPP}", 5210.2049827541305, 1087.5610153975133),
    ("401k", "ate", f"net_tfa ~ e401 | {SIPP}", 2633.680392184123, 2771.16190395582),
    ("401k", "att", f"net_tfa ~ e401 | {SIPP}", 563.3847575207645, 6963.070346807339),
    (
        "401k",
        "iivm",
        f"net_tfa ~ p401 | {SIPP} | e401",
        3829.545322331364,
        4028.8655878563945,
    ),
    (
        "401k",
        "pliv",
        f"net_tfa ~ p401 | {SIPP} | e401",
        7515.858485085211,
        1567.248041400544,
    ),
]


@pytest.mark.parametrize(("file", "model", "formula", "estimate", "se"), FIXED_FOLDS)
def test_doubleml_for_r_on_fixed_folds(file, model, formula, estimate, se):
    pension = file == "401k"
    data = dml.datasets.load_401k() if pension else pd.read_csv(public_file(file))
    row = np.arange(len(data))
    options = {
        "learner": "linear",
        "clip": 0,
        "folds": row % 3 if pension else row >= len(data) // 2,
    }
    if model in ("ate", "att"):
        result = dml.irm(formula, data, estimand=model, **options)
    else:
        result = getattr(dml, model)(formula, data, **options)
    # R takes the treated share fold by fold.
    tolerance = (0.01 if model == "att" else 1e-5) * se
    assert result.params.iloc[0] == pytest.approx(estimate, abs=tolerance)
    assert result.bse.iloc[0] == pytest.approx(se, abs=tolerance)


@pytest.mark.parametrize("model", [dml.plr, dml.irm])
def test_no_controls_is_the_papers_difference_in_means(model):
    result = model("net_tfa ~ e401 | 1", dml.datasets.load_401k())
    assert (round(result.params["e401"]), round(result.bse["e401"])) == (19559, 1413)
    assert len(result.splits) == 1


def test_four_rows_by_hand():
    data = pd.DataFrame(
        {"D": [3, 2, 5, 1], "m": [2, 3, 3, 3], "Y": [10, 8, 13, 7], "l": [7, 9, 9, 9]}
    )
    result = dml.plr(
        "Y ~ D | 1", data, learner={"outcome": dml.Known("l"), "treatment": dml.Known("m")}
    )
    assert result.params["D"] == pytest.approx(1.6)
    assert result.bse["D"] == pytest.approx(0.3262, abs=5e-5)
    assert result.conf_int().loc["D"].round(3).tolist() == [0.961, 2.239]
