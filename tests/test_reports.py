"""Summaries, tables and plots."""

import ast
import csv
import io
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.summary2 import summary_col
from support import MEAN_MODELS, fit, survey

import dmlformula as dml

DATA = survey(600)
HOSTILE = ["<b>x", "a_b%", "x^2{}", "=1+1", "$a$ & #b", "[x]*~|", "_\\d"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("model", MEAN_MODELS)
def test_the_summary_says_what_was_done(model):
    result = fit(
        model,
        DATA.assign(c=np.arange(600) % 30),
        learner=["lasso", "tree"],
        n_rep=2,
        cluster="c",
        weights="age",
    )
    summary = result.summary()
    assert isinstance(summary, Summary)
    text = " ".join(summary.as_text().split())
    for expected in (
        "600 (none dropped)",
        "5 folds of whole clusters",
        "median of 2 splits",
        "stack(lasso, tree)",
        "clustered by c (30), jackknife",
        "Effective clusters:",
        "Weights: age",
        "RMSE",
    ):
        assert expected in text
    printed = pd.read_html(io.StringIO(result._repr_html_()), flavor="lxml", index_col=0)[1]
    np.testing.assert_allclose(printed, result.summary_frame(), atol=6e-4)
    assert max(map(len, summary.as_text().splitlines())) <= 80
    assert result.fit() is result
    assert result.confint(0.1).equals(result.conf_int(0.1))


@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1, 1e5, 1e14])
def test_printed_figures_keep_their_digits_at_any_scale(unit):
    result = fit("plr", DATA.assign(y=unit * DATA.y))
    shown = result.summary().tables[1].data[1][1:3]
    np.testing.assert_allclose(
        np.array(shown, float), [result.params["d"], result.bse["d"]], rtol=1e-3
    )
    shown = dml.table(result).as_frame().iloc[:2, 0].str.strip("()")
    np.testing.assert_allclose(
        shown.astype(float), [result.params["d"], result.bse["d"]], rtol=1e-2
    )


def test_a_table_sets_our_results_beside_a_regression():
    ours, ols = fit("plr", DATA, d="d + z"), smf.ols("y ~ d + x1", DATA).fit()
    frame = dml.table(
        {"DML": ours, "OLS": ols},
        stars=True,
        digits=2,
        keep=["d", "z"],
        labels={"d": "Training", "y": "Pay"},
    ).as_frame()
    assert frame["DML"].iloc[:2].tolist() == [
        f"{ours.params['d']:.2f}***",
        f"({ours.bse['d']:.2f})",
    ]
    assert frame.loc["Training", "OLS"] == f"{ols.params['d']:.2f}***"
    assert frame.loc["z"].tolist() == [f"{ours.params['z']:.2f}", ""]
    assert frame.loc["Outcome"].tolist() == ["Pay", "Pay"]
    assert frame.loc["Observations"].tolist() == ["600", "600"]
    assert "*" not in dml.table([ours]).as_text()


def test_other_packages_tables_take_our_results():
    import maketables

    ours, ols = fit("plr", DATA), smf.ols("y ~ d + x1", DATA).fit()
    assert f"{ours.params['d']:.4f}" in summary_col([ours, ols], stars=True).as_text()
    assert f"{ours.params['d']:.3f}" in maketables.ETable([ours, ols]).make(type="tex")
    assert ours.params.index.name is None


def hostile_reports():
    data = DATA.assign(**{name: np.roll(DATA.x1, k + 1) for k, name in enumerate(HOSTILE)})
    data = data.rename(columns={"y": "<i>y_$"}).assign(g=DATA.g.replace("west", HOSTILE[0]))
    names = " + ".join(f"`{name}`" for name in HOSTILE[:-1]) + f" + Q({HOSTILE[-1]!r})"
    result = dml.plr(f"`<i>y_$` ~ {names} | x1 + g", data, learner="linear")
    table = dml.table({HOSTILE[0]: result}, stars=True, title=HOSTILE[2])
    return result, [
        result.summary(),
        result.gate("g").summary(),
        table,
        result.sensitivity().summary(),
    ]


def test_hostile_names_stay_text_in_html_and_markdown():
    from markdown_it import MarkdownIt

    for report in hostile_reports()[1]:
        for markup in (report.as_html(), MarkdownIt().enable("table").render(report.as_markdown())):
            page = ElementTree.fromstring(f"<div>{markup}</div>")
            assert not {element.tag for element in page.iter()} & {"b", "i", "em", "a"}
            assert all(name in "".join(page.itertext()) for name in HOSTILE[:-1])


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex and pdftotext",
)
def test_hostile_names_stay_text_in_latex(tmp_path):
    body = "\n\\newpage\n".join(report.as_latex() for report in hostile_reports()[1])
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True
    )
    text = subprocess.run(
        ["pdftotext", "t.pdf", "-"], cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    # The default font draws an underscore as a rule, and a caret as an accent.
    for printed in ("<b>x", "b%", "2{}", "=1+1", "$a$&#b", "[x]*"):
        assert printed in re.sub(r"\s", "", text)


def test_signs_and_greek_letters_become_latex_commands():
    names = "aγΓΔΩ≥≤≠−√x₁x²"
    latex = dml.table(fit("plr", DATA), labels={"d": names}, title=names).as_latex()
    assert latex.isascii()
    assert r"$\Gamma$$\Delta$$\Omega$$\geq$$\leq$$\neq$$-$" in latex


def test_the_packages_own_words_print_in_any_encoding():
    assert str(fit("irm", DATA, learner="auto")).isascii()
    for path in Path(dml.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [x.value for x in nodes if isinstance(x, ast.Constant) and x not in docstrings]
        sentences = [
            text for text in texts if isinstance(text, str) and re.search("[a-z]{3} [a-z]", text)
        ]
        assert all(text.isascii() for text in sentences), path


def test_csv_keeps_its_cells_and_added_text_shows_in_every_form():
    result = fit("plr", survey(1200), d="d + I(x2.clip(0, 1))", x="x1 + age + I(2 * x1)")
    summary = result.summary()
    summary.add_extra_txt(["Source: a survey"])
    rows = list(csv.reader(io.StringIO(summary.as_csv())))
    assert ["Observations", "1,200 (none dropped)"] in rows
    assert [len(row) for row in rows if row[0] == "I(x2.clip(0, 1))"] == [7]
    for form in ("text", "html", "latex", "markdown", "csv"):
        text = getattr(summary, f"as_{form}")()
        assert "Source: a survey" in text
        assert "Left out as constant" in text


def test_a_table_says_that_rows_were_trimmed_and_that_cohorts_are_small(quiet):
    trimmed = fit("irm", DATA, trim=0.4)
    castle = dml.did("l_homicide ~ post | 1", dml.datasets.load_castle(), unit="sid", time="year")
    table = dml.table({"A": trimmed, "B": castle.aggregate("overall")})
    assert table.as_frame().loc["Estimand", "A"] == "ATE, trimmed"
    text = " ".join(table.as_text().split())
    assert f"from 0.4 to 0.6, which leaves out {600 - trimmed.nobs} of 600" in text
    assert "B: Small cohorts" in text


def test_a_tables_notes_give_the_finding_in_its_own_labels(quiet):
    data = DATA.assign(**{"z. A": np.arange(len(DATA)) % 2})
    weak = dml.pliv("y ~ d | x1 | `z. A`", data, learner="linear")
    table = dml.table({"A": weak, "B": weak}, labels={"d": "Training"})
    assert re.fullmatch(
        r"A, B: Weak first stage: F = [\d.]+ for Training, below 10\.", table.notes[1]
    )


@pytest.mark.filterwarnings("ignore")
def test_a_table_takes_pyfixests_results():
    import pyfixest

    castle = dml.datasets.load_castle()
    theirs = pyfixest.feols("l_homicide ~ post | sid + year", castle, vcov={"CRV1": "sid"})
    ours = dml.plr("l_homicide ~ post | 1", castle, absorb="sid + year", cluster="sid")
    cells = dml.table(theirs, ours).as_frame()
    for row in ("post", "Outcome", "Fixed effects", "Observations", "Clusters"):
        assert cells.loc[row, "(1)"] == cells.loc[row, "(2)"] != ""


def test_the_summary_shows_the_terms_as_typed_and_the_rest_on_request():
    data = DATA.assign(g=np.array(list("abc"))[np.arange(len(DATA)) % 3])
    result = dml.plr("y ~ d | bs(x1, df=4) + g", data, learner=["lasso", "tree"], n_rep=1)
    short, long = (" ".join(str(result.summary(details=x)).split()) for x in (False, True))
    assert "Controls: bs(x1, df=4), g Learner" in short and f"dmlformula {dml.__version__}" in short
    assert "Weight" not in short and "Weight" in long and "g[T.b]" in long


def test_mean_outcomes_are_not_called_effects():
    result = fit("irm", DATA, estimand="apo")
    axes = [
        result.plot(),
        result.plot_splits(),
        result.cate("x1").plot(),
        result.sensitivity().plot(),
    ]
    labels = [ax.get_xlabel() + ax.get_ylabel() + ax.get_title() for ax in axes]
    assert not any("effect" in text.lower() for text in [*labels, str(result.sensitivity())])


def test_hostile_names_stay_text_in_plots():
    result = hostile_reports()[0]
    for ax in (
        result.plot(),
        result.plot_residuals(parameter=HOSTILE[4]),
        result.sensitivity().plot(parameter=HOSTILE[2]),
    ):
        ax.figure.canvas.draw()
    assert result.plot().get_yticklabels()[4].get_text() == r"\$a\$ & #b"


@pytest.mark.parametrize("model", MEAN_MODELS)
def test_plots_draw_the_results_on_the_axes_given(model):
    result = fit(model, DATA, n_rep=3)
    axes = plt.subplots(5)[1]
    groups, curve = result.gate("g"), result.cate("bs(age, df=4)")
    assert groups.plot(axes[0]) is axes[0]
    np.testing.assert_allclose(axes[0].lines[-1].get_xdata(), groups.params)
    x, effect = curve.plot(axes[1]).lines[-1].get_data()
    np.testing.assert_allclose(effect, curve.predict({"age": x}).effect)
    np.testing.assert_allclose(
        result.plot_splits(axes[2]).lines[1].get_ydata(), np.sort(result.splits.coef)
    )
    assert result.plot_overlap(axes[3]) is axes[3]
    raw, weighted = (np.abs(line.get_xdata()) for line in axes[3].figure.axes[-1].lines[-2:])
    assert weighted[0] < raw[0] / 3
    if model.startswith("pl"):
        x, y = result.plot_residuals(axes[4]).lines[-1].get_data()
        np.testing.assert_allclose(y / x, result.splits.coef[0])


def test_plots_that_do_not_apply_say_so():
    with pytest.raises(dml.OptionError, match="discrete treatment"):
        fit("plr", DATA, d="x2", x="x1").plot_overlap()
    with pytest.raises(dml.OptionError, match="partially linear"):
        fit("irm", DATA).plot_residuals()


@pytest.mark.parametrize(
    ("estimand", "tilt"),
    [
        ("ate", lambda e: 1),
        ("att", lambda e: e),
        ("atc", lambda e: 1 - e),
        ("overlap", lambda e: e * (1 - e)),
    ],
)
def test_balance_is_the_difference_in_means_under_the_estimands_weights(estimand, tilt):
    result = fit("irm", DATA, estimand=estimand)
    e, by_arm = result.predictions()["P(d=1|X)"], DATA.groupby("d").x1
    w = tilt(e) / e.where(DATA.d == 1, 1 - e)
    weighted = (w * DATA.x1).groupby(DATA.d).sum() / w.groupby(DATA.d).sum()
    spread = by_arm.var(ddof=0).mean() ** 0.5
    expected = [*by_arm.mean(), *(means.diff()[1] / spread for means in (by_arm.mean(), weighted))]
    np.testing.assert_allclose(result.balance().loc["x1"], expected)


def test_balance_compares_the_arm_of_the_parameter():
    for options in ({"estimand": "ate"}, {"estimand": "apo"}):
        result = fit("irm", DATA, d="g", x="x1", **options)
        table = result.balance(result.params.index[-1])
        assert list(table)[:2] == ["mean, g=east", "mean, g=west"]
    assert list(fit("qte", DATA).balance("d[0.75]"))[:2] == ["mean, d=0", "mean, d=1"]


def test_a_table_takes_linearmodels_results_and_rows_of_your_own():
    peer, ours = IV2SLS.from_formula("y ~ 1 + x1 + [d ~ z]", DATA).fit(), fit("pliv", DATA)
    footer = {"Learner": None, "Controls": ["Few", "All"]}
    cells = dml.table(peer, ours, keep="d", digits=4, footer=footer).as_frame()
    assert list(cells["(1)"])[:3] == [
        f"{peer.params['d']:.4f}",
        f"({peer.std_errors['d']:.4f})",
        "y",
    ]
    assert list(cells.index[2:]) == [
        "Outcome",
        "Estimand",
        "Observations",
        "First-stage F",
        "Controls",
    ]
    assert cells.loc["First-stage F", "(2)"] == f"{ours.first_stage['F'].item():.1f}"
    with pytest.raises(dml.OptionError, match="column `raw` of `table` is a DataFrame"):
        dml.table({"DML": ours, "raw": DATA})
    for footer in ({"Learners": None}, {"Controls": ["Few"]}, {"Controls": "ab"}):
        with pytest.raises(dml.OptionError, match="footer"):
            dml.table(peer, ours, footer=footer)


def test_latex_as_a_float_or_a_bare_tabular():
    results = [fit(model, DATA) for model in ("plr", "irm")]
    table = dml.table(results, title="Gains in %", labels={"y": "Weeks worked"})
    bare, floating = table.as_latex(bare=True), table.as_latex("tab:main")
    assert bare.startswith(r"\begin{tabular}")
    assert r"Outcome & \multicolumn{2}{c}{Weeks worked}" in bare
    assert floating.startswith(r"\begin{table}[htbp]\caption{Gains in \%}\label{tab:main}")
    assert bare in floating
    with pytest.raises(dml.OptionError, match="`label` takes"):
        table.as_latex("a}b")
