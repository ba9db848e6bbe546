"""Every example in the manual runs, page by page."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if EXAMPLE.search(page.read_text("utf-8"))]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::dmlformula.WeakInstrumentWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(example, names)
    plt.close("all")
    assert capsys.readouterr().out


def test_the_readme_shows_what_its_example_prints(capsys):
    readme = (ROOT / "README.md").read_text("utf-8")
    exec(EXAMPLE.search(readme)[1], {})
    printed = capsys.readouterr().out
    shown = re.search(r"^```text\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[1]
    number = re.compile(r"-?\d+\.\d+")
    assert number.sub("", printed).split() == number.sub("", shown).split()
    # Another processor's rounding can move a tree's split, and so the last digits.
    figures = [[float(x) for x in number.findall(text)] for text in (printed, shown)]
    assert figures[0] == pytest.approx(figures[1], rel=0.01, abs=0.03)
