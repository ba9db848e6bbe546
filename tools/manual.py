"""Run the manual's examples, and write its pages with their output and plots.

python tools/manual.py && zensical build
"""

import contextlib
import io
import re
import shutil
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "build" / "manual"
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def render(page, folder):
    """Write one page into a folder. Returns its examples' variables, and all that they printed."""
    names, outputs, images = {"__name__": "__main__"}, [], []

    def with_output(example):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example[1], names)
        outputs.append(text := printed.getvalue().rstrip())
        blocks = [example[0], *([f'```text title="Output"\n{text}\n```'] if text else [])]
        for figure in map(plt.figure, plt.get_fignums()):
            images.append(f"{page.stem}-{len(images) + 1}.png")
            figure.savefig(folder / images[-1], dpi=110)
            blocks.append(f"![The plot that this example draws]({images[-1]})")
        plt.close("all")
        return "\n\n".join(blocks)

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        text = EXAMPLE.sub(with_output, page.read_text("utf-8"))
    (folder / page.name).write_text(text, "utf-8")
    return names, "\n".join(outputs)


if __name__ == "__main__":
    plt.switch_backend("agg")
    # A fit's warnings are in its summary too.
    warnings.simplefilter("ignore")
    PAGES.mkdir(parents=True, exist_ok=True)
    for source in (ROOT / "docs").iterdir():
        built = PAGES / source.name
        if source.suffix != ".md":
            shutil.copy(source, built)
        elif not built.exists() or built.stat().st_mtime < max(
            path.stat().st_mtime for path in (source, *ROOT.glob("dmlformula/**/*.py"))
        ):
            render(source, PAGES)
