"""Every example in the manual runs, page by page, and finds what it should."""

import re

import manual
import pytest
from manual import EXAMPLE, ROOT

PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if EXAMPLE.search(page.read_text("utf-8"))]


def near(result, truth, errors=3.0):
    return (abs(result.params - truth) < errors * result.bse).all()


# What each page's examples must find: a simulation's truth, or a published figure. With its forest
# the paper has 9,247 (PLR), 8,105 (ATE) and 11,764 (LATE); Card's two instruments give 0.157.
CLAIMS = {
    "coming-from.md": lambda v, _: near(v["plr"], 9, 1) and v["ols"].params["e401k"] < 6,
    "extending.md": lambda v, text: (
        near(v["result"], 0.7) and abs(float(text.split()[1]) - 0.5) < 0.15 and "kernel" in text
    ),
    "formulas.md": lambda _, text: "['e401k', 'e401k:marr']" in text and "bs(inc, df=5)[5]" in text,
    # Card's least squares gives 0.074 a year of schooling; Mroz's, 0.107 for each of about four.
    "further-models.md": lambda v, _: (
        all(near(v[name], 0.074) for name in ("wages", "schooling", "ability"))
        and near(v["selected"], 0.4)
    ),
    "index.md": lambda _, text: abs(float(re.search(r"e401 (\d+)", text)[1]) - 9247) < 1000,
    "large-data.md": lambda v, text: near(v["result"], 0.5) and "saw all rows" in text,
    "learners.md": lambda v, _: all(near(v["found"][name], 0.5) for name in ("boosting", "stack")),
    "models.md": lambda v, _: (
        all(
            near(v[name], paper, 1)
            for name, paper in (("plr", 9247), ("ate", 8105), ("late", 11764))
        )
        and near(v["iv"], 0.157, 1)
        and (v["effects"].conf_int()[0] > 0).all()
    ),
    # Cheng and Hoekstra find that the laws raised homicides by about 8%.
    "panels.md": lambda v, _: (
        all(near(v[name], 0.08, 2) for name in ("within", "static", "overall", "plain"))
        and v["response"].params.iloc[-1] > v["response"].params.iloc[0]
    ),
    "reporting.md": lambda v, text: near(v["main"], 9247, 1) and r"\label{tab:assets}" in text,
    "results.md": lambda v, text: near(v["result"], 8.1, 1) and "boosted-lasso" in text,
    "tutorial.md": lambda v, _: near(v["plr"], 9247, 1) and v["naive"] > 2 * v["plr"].params.item(),
    "who-gains.md": lambda v, _: (
        abs(v["found"].effects.mean() - 8105) < 2000 and v["rule"].params["over nobody"] > 0
    ),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::dmlformula.WeakInstrumentWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page):
    """The page is left where the site is built from, which then need not run it again."""
    names, printed = manual.render(page, manual.PAGES)
    assert CLAIMS[page.name](names, " ".join(printed.split()))


def test_the_readme_shows_what_its_example_prints(capsys):
    readme = (ROOT / "README.md").read_text("utf-8")
    exec(EXAMPLE.search(readme)[1], {})
    printed = capsys.readouterr().out
    shown = re.search(r"^```text\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[1]
    number = re.compile(r"-?\d+(?:\.\d+)?")
    assert number.sub("", printed).split() == number.sub("", shown).split()
    # Another processor's rounding can move a tree's split, and so the last digits.
    figures = [[float(x) for x in number.findall(text)] for text in (printed, shown)]
    assert figures[0] == pytest.approx(figures[1], rel=0.01, abs=0.03)
