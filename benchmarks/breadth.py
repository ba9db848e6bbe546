"""Time every public call from pandas and polars: python benchmarks/breadth.py [section ...]

The data are skewed, categorical, clustered and weighted, and for some calls wide or with a large
factor. Each cell is seconds from pandas / from polars, for one split. Run nothing else meanwhile.
"""

import sys
import tempfile
import time
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit
from sklearn.linear_model import Ridge

import dmlformula as dml

SIZES = (1_000, 100_000, 1_000_000)
X = "income + np.log(income) + age + region + job + urban"
OPTIONS = {"n_rep": 1, "cluster": "village", "weights": "w"}


def survey(n):
    rng = np.random.default_rng(0)
    unit, period = np.divmod(np.arange(n), 5)
    income, firm = rng.lognormal(10, 1, n), rng.zipf(1.2, n) % (n // 50 + 100)
    z = rng.random(n) < expit(np.log(income) - 10)
    d = rng.random(n) < 0.2 + 0.6 * z
    columns = {
        "y": d + np.log(income) + np.sin(firm) + rng.standard_t(4, n),
        "d": d,
        "z": z,
        "z2": z + rng.standard_normal(n),
        "income": income,
        "age": rng.integers(18, 90, n),
        "urban": rng.random(n) < 0.3,
        "firm": firm,
        "w": rng.gamma(3, size=n)[unit],
        "unit": unit,
        "time": period,
        "on": period >= rng.integers(2, 7, n)[unit],
        "village": unit // 4,
    }
    columns["kept"] = np.where(rng.random(n) < 0.6 + 0.2 * d, columns["y"], np.nan)
    columns["long"], columns["day"] = np.divmod(np.arange(n), 40)
    for name, count in (("region", 6), ("job", 12)):
        columns[name] = np.array([f"{name} {k}" for k in range(count)])[rng.zipf(1.3, n) % count]
    columns |= {f"v{j}": rng.exponential(size=n).astype("float32") for j in range(100)}
    return pd.DataFrame(columns)


def robinson(design, fit):
    y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    u, v = design.y - y_hat, (design.d - d_hat)[:, 0]
    return dml.solve_nonlinear(lambda theta: v * (u - v * theta), start=0.0)


def models(data, learner="linear"):
    """Every model. With least squares, what shows is the rest of each call."""
    plain, keys = f"y ~ d | {X}", {"unit": "unit", "time": "time"}

    def call(model, formula=plain, **own):
        return partial(model, formula, data, **OPTIONS | own, learner=learner)

    return {
        "`plr`": call(dml.plr),
        "`plr`, 100 more controls": call(dml.plr, plain + "".join(f" + v{j}" for j in range(100))),
        "`plr`, a level for every 50 rows": call(dml.plr, f"{plain} + C(firm)"),
        "`plr`, two-way clusters": call(dml.plr, cluster=["village", "age"]),
        "`plr`, `hac`": call(dml.plr, cluster=None, hac=10),
        "`irm`": call(dml.irm),
        "`irm`, a level for every 50 rows": call(dml.irm, f"{plain} + C(firm)"),
        "`pliv`": call(dml.pliv, f"{plain} | z + z2"),
        "`iivm`": call(dml.iivm, f"{plain} | z"),
        "`plpr`": call(dml.plpr, **keys),
        "`plpr`, `cre`": call(dml.plpr, **keys, approach="cre"),
        "`did`": call(dml.did, f"y ~ on | {X}", **keys),
        "`qte`": call(dml.qte, quantiles=0.5),
        "`qte`, `cvar`": call(dml.qte, quantiles=0.5, estimand="cvar"),
        "`plr`, logit": call(dml.plr, f"I(y > 10) ~ d | {X}", family="logit"),
        "`plr`, Poisson": call(dml.plr, f"I(abs(y)) ~ d | {X}", family="poisson"),
        "`plr`, `absorb`": call(dml.plr, absorb="firm + time"),
        "`irm`, a ratio": call(dml.irm, contrast="ratio"),
        "`pliv`, learned": call(dml.pliv, f"{plain} | z + z2", instruments="learned"),
        "`ssm`": call(dml.ssm, f"kept ~ d | {X}"),
        "`rdd`": call(dml.rdd, f"y ~ z2 | {X}"),
        "`dose`": call(dml.dose, f"y ~ z2 | {X}"),
        "`lp`": call(dml.lp, f"y ~ z2 | {X}", unit="long", time="day", horizons=3, cluster=None),
        "`estimate`": call(partial(dml.estimate, robinson)),
    }


def learners(data):
    """`irm` with each learner; the slow ones with little effort."""
    every = {name: name for name in ("lasso", "ridge", "elasticnet", "rlasso", "quadratic-lasso")}
    every |= {
        "tree": "tree",
        "forest, 10 trees": dml.Forest(10),
        "boosting": "boosting",
        "nnet, one pass": dml.NeuralNet(max_iter=1),
        "mean": "mean",
        "`Known` and scikit-learn": {"outcome": Ridge(), "treatment": dml.Known(0.5)},
        "`Best`, `with_controls`": dml.Best(["linear", dml.with_controls("lasso", "bs(age, 5)")]),
    }
    calls = {
        name: partial(dml.irm, f"y ~ d | {X}", data, **OPTIONS, learner=learner)
        for name, learner in every.items()
    }
    pair = ["linear", "lasso"]
    return calls | {"`compare`": partial(dml.compare, "plr", f"y ~ d | {X}", data, pair, **OPTIONS)}


def saved_and_loaded(result):
    with tempfile.TemporaryDirectory() as folder:
        result.save(f"{folder}/fit.json")
        return dml.load(f"{folder}/fit.json")


def methods(data):
    """What is done with a fit."""
    calls = models(data)
    plr, irm, pliv, did = (calls[f"`{name}`"]() for name in ("plr", "irm", "pliv", "did"))
    absorbed = calls["`plr`, a level for every 50 rows"]()
    curve, bounds = irm.cate("bs(age, df=4)"), plr.sensitivity()
    reports = irm.summary, partial(dml.table, plr, irm, pliv), bounds.summary
    forms = ("as_text", "as_html", "as_latex", "as_markdown")
    plots = curve.plot, did.plot, bounds.plot, plr.plot_splits, irm.plot_overlap, plr.plot_residuals
    return {
        "Summaries and tables, all forms": lambda: [
            getattr(r(), f)() for r in reports for f in forms
        ],
        "Tests and joint bands": lambda: (
            (did.conf_int(joint=True), did.p_adjust(), did.pretrend_test(), did.equality_test()),
            (plr.t_test("d = 1"), plr.f_test("d = 1"), plr.wald_test("d = 1"), plr.cov_params()),
            (pliv.first_stage, pliv.robust_conf_set(), pliv.overid_test()),
        ),
        "Output by row": lambda: (irm.predictions(), irm.influence(), irm.resid, irm.folds()),
        "`gate`": partial(irm.gate, "region"),
        "`gate`, IV": partial(pliv.gate, "region"),
        "`gate`, by no control": partial(irm.gate, "time"),
        "`gate`, fixed effects": partial(absorbed.gate, "region"),
        "`cate`": partial(irm.cate, "bs(age, df=4)"),
        "`predict`, every row, joint": partial(curve.predict, data, joint=True),
        "`balance`": irm.balance,
        "`sensitivity`, a benchmark": lambda: plr.sensitivity(benchmark="income").summary_frame(),
        "`sensitivity`, IV": lambda: pliv.sensitivity().summary_frame(),
        "`iate`, a ridge": lambda: irm.iate(learner="ridge").effects,
        "`policy`": lambda: irm.policy("income + age + region").value,
        "`evaluate`": partial(irm.evaluate, "age > 40"),
        "`nlcom`": partial(plr.nlcom, "exp(d)"),
        "`aggregate`": partial(did.aggregate, "event"),
        "Six plots": lambda: ([plot() for plot in plots], plt.close("all")),
        "`save`, `load`": partial(saved_and_loaded, did),
    }


def simulators(data):
    """All six, and the shipped data. They return pandas frames whatever the input."""
    n, sets = len(data), dml.datasets
    by_rows = sets.make_plr, sets.make_irm, sets.make_pliv, sets.make_iivm
    return {
        "Six simulators": lambda: (
            [make(n) for make in by_rows],
            [make(n // 5, periods=5) for make in (sets.make_panel, sets.make_did)],
        ),
        "Three loaders": lambda: (sets.load_401ksubs(), sets.load_card(), sets.load_castle()),
    }


def seconds(call):
    """The least of a few runs, if they are short."""
    times = []
    while sum(times) < 0.3 or (len(times) < 2 and times[0] < 5):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


SECTIONS = {f.__name__: f for f in (models, learners, methods, simulators)}
SECTIONS["default"] = partial(models, learner="auto")

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    frames = [(frame, pl.from_pandas(frame)) for frame in map(survey, SIZES)]
    for section in sys.argv[1:] or SECTIONS:
        print(f"\n| {section} | {' | '.join(f'{n:,}' for n in SIZES)} | Last step |")
        print("|---|--:|--:|--:|--:|")
        # The default's time is nearly all the learners', which never see the frame.
        calls = [[*map(SECTIONS[section], both[: 2 - (section == "default")])] for both in frames]
        for name in calls[0][0]:
            times = [[seconds(own[name]) for own in both] for both in calls]
            cells = (
                " / ".join(f"{x:.2g}" if x < 10 else f"{x:.0f}" for x in both) for both in times
            )
            print(
                f"| {name} | {' | '.join(cells)} | {times[2][0] / times[1][0]:.0f}x |", flush=True
            )
