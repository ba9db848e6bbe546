"""Tables of text as plain text, HTML, LaTeX or Markdown. Users' text stays text in all of them."""

import html
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

WIDTH = 78

_LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\n": " ",
}
# pdflatex knows accented letters, but stops at Greek ones and at most mathematical signs.
_GREEK = (
    r"\alpha \beta \gamma \delta \epsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi "
    r"\rho \varsigma \sigma \tau \upsilon \phi \chi \psi \omega"
)
_CAPITALS = (
    r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P - \Sigma T \Upsilon \Phi X \Psi "
    r"\Omega"
)
_SIGNS = (
    r"−- ≥\geq ≤\leq ≠\neq ≈\approx ≡\equiv ∞\infty √\surd ∑\sum ∏\prod ∂\partial ∆\Delta "
    r"∈\in ⋅\cdot ′' ⇒\Rightarrow ↔\leftrightarrow ℓ\ell"
)
_MATHS = {
    **{chr(0x3B1 + k): name for k, name in enumerate(_GREEK.split())},
    **{chr(0x391 + k): name for k, name in enumerate(_CAPITALS.split())},
    **{sign[0]: sign[1:] for sign in _SIGNS.split()},
    **{raised: f"^{{{x}}}" for raised, x in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)},
    **{lowered: f"_{{{x}}}" for lowered, x in zip("₀₁₂₃₄₅₆₇₈₉₊₋ₜᵢ", "0123456789+-ti", strict=True)},
}
_LATEX |= {symbol: f"${command}$" for symbol, command in _MATHS.items()}
_NUMBER = re.compile(r"([(\[]?)(-?[\d,]*\.?\d+(?:e[-+]\d+)?)([)\]]?)(\*{0,3})")


@dataclass(frozen=True)
class Grid:
    """A table of text. Its first ``stubs`` columns are labels, and the rest figures.

    Attributes
    ----------
    header : list of str, or empty
    rules : the rows above which a line is drawn.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    stubs: int = 1
    rules: Sequence[int] = ()

    @property
    def is_list(self) -> bool:
        """Whether it is a list of labelled lines, whose long values wrap."""
        return not self.header


@dataclass(frozen=True)
class Report:
    """A title, some tables and notes."""

    title: str
    grids: Sequence[Grid]
    notes: Sequence[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__

    def as_text(self) -> str:
        """Fixed-width text."""
        width = max(_natural_width(grid) for grid in self.grids)
        width = max(width, WIDTH) if self.title else width
        lines = [self.title.center(width).rstrip()] if self.title else []
        for grid in self.grids:
            lines += ["=" * width, *_text_lines(grid, width)]
        lines.append("=" * width)
        for note in self.notes:
            lines += textwrap.wrap(note, max(width, WIDTH), subsequent_indent="  ")
        return "\n".join(lines)

    def as_html(self) -> str:
        """An HTML fragment."""
        title = f"<p><strong>{_html(self.title)}</strong></p>\n" if self.title else ""
        notes = "".join(
            f'\n<p style="font-size:0.9em;margin:0.3em 0;max-width:52em">{_html(note)}</p>'
            for note in self.notes
        )
        tables = "\n".join(_html_table(grid) for grid in self.grids)
        # The classes keep MathJax from reading two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{title}{tables}{notes}\n</div>'

    _repr_html_ = as_html

    def as_latex(self) -> str:
        """LaTeX that needs the booktabs package."""
        blocks = [rf"\textbf{{{escape_latex(self.title)}}}"] if self.title else []
        tables, width = [latex_tabular(grid) for grid in self.grids], r"0.9\linewidth"
        if self.notes and len(tables) == 1:
            # Notes are as wide as the table above them, unless it is too narrow to read them in.
            tables, width = [f"\\sbox0{{{tables[0]}}}\\usebox0"], r"\ifdim\wd0>27em\wd0\else27em\fi"
        blocks += tables
        if self.notes:
            notes = " \\par\n".join(escape_latex(note) for note in self.notes)
            blocks.append(rf"\parbox{{{width}}}{{\footnotesize {notes}}}")
        return "\\begin{center}\n" + "\n\\par\\medskip\n".join(blocks) + "\n\\end{center}"

    def as_markdown(self) -> str:
        """GitHub-flavoured Markdown."""
        blocks = [f"**{_markdown(self.title)}**"] if self.title else []
        for grid in self.grids:
            count = len(grid.rows[0])
            align = [":--"] * grid.stubs + ["--:"] * (count - grid.stubs)
            rows = [[*map(_markdown, row)] for row in (grid.header or [""] * count, *grid.rows)]
            blocks.append(
                "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], align, *rows[1:]))
            )
        return "\n\n".join([*blocks, *map(_markdown, self.notes)])


def formatter(scale: float, digits: int = 4) -> Callable[[float], str]:
    """Format numbers with as many decimals as show ``digits`` figures of ``scale``."""
    size = math.floor(math.log10(scale)) if 0 < scale < math.inf else 0
    spec = f".{digits}e" if not -7 < size < 10 else f".{max(0, digits - 1 - size)}f"
    return lambda value: "" if math.isnan(value) else format(value, spec)


def confidence(alpha: float) -> str:
    """The level that goes with an error rate, such as "95%"."""
    return f"{100 * (1 - alpha):g}%"


def escape_latex(text: str) -> str:
    """Text that LaTeX sets as it is written."""
    return "".join(_LATEX.get(symbol, symbol) for symbol in text).replace("--", "-{}-")


def _html(text: str) -> str:
    return html.escape(text).replace("$", "&#36;")


def _markdown(text: str) -> str:
    text = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"([\\`*_\[\]|$~^#])", r"\\\1", text)


def _widths(grid: Grid) -> list[int]:
    return [max(map(len, column)) for column in zip(grid.header, *grid.rows, strict=True)]


def _natural_width(grid: Grid) -> int:
    return 0 if grid.is_list else sum(_widths(grid)) + 2 * (len(grid.header) - 1)


def _text_lines(grid: Grid, width: int) -> list[str]:
    if grid.is_list:
        indent = max(len(label) for label, _ in grid.rows) + 3
        return [
            line
            for label, value in grid.rows
            for line in textwrap.wrap(
                value,
                width,
                initial_indent=f"{label}:".ljust(indent),
                subsequent_indent=" " * indent,
            )
        ]
    widths = _widths(grid)
    extra, rest = divmod(width - _natural_width(grid), len(widths) - grid.stubs)
    widths = [w + (extra if j >= grid.stubs else rest * (j == 0)) for j, w in enumerate(widths)]

    def line(row: Sequence[str]) -> str:
        cells = (f"{c:{'<' if j < grid.stubs else '>'}{widths[j]}}" for j, c in enumerate(row))
        return "  ".join(cells).rstrip()

    lines = [line(grid.header)]
    for position, row in enumerate(grid.rows):
        if position == 0 or position in grid.rules:
            lines.append("-" * width)
        lines.append(line(row))
    return lines


def _html_table(grid: Grid) -> str:
    def line(row: Sequence[str], tag: str, ruled: bool) -> str:
        style = "padding:0.15em 0.7em;white-space:pre-wrap"
        if ruled:
            style += ";border-top:1px solid #888"
        sides = ["left"] * grid.stubs + ["right"] * len(row)
        texts = [*row[: grid.stubs], *map(str.strip, row[grid.stubs :])]
        cells = (
            f'<{tag} style="text-align:{side};{style}">{_html(text)}</{tag}>'
            for side, text in zip(sides, texts, strict=False)
        )
        return f'<tr style="background:none">{"".join(cells)}</tr>'

    rows = [line(grid.header, "th", False)] if grid.header else []
    rows += [
        line(row, "td", position in grid.rules or (position == 0 and not grid.is_list))
        for position, row in enumerate(grid.rows)
    ]
    frame = "border-collapse:collapse;border-top:2px solid #888;border-bottom:2px solid #888"
    style = f"{frame};margin:0 0 0.8em;max-width:52em;table-layout:auto"
    return f'<table style="{style}">\n' + "\n".join(rows) + "\n</table>"


def _latex_figure(cell: str) -> str:
    """Set a number with a true minus sign, and hang its bracket and stars outside the column."""
    if not (number := _NUMBER.fullmatch(cell.strip())):
        return escape_latex(cell.strip())
    opening, digits, closing, stars = number.groups()
    digits = re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}", digits.replace(",", "{,}"))
    after = f"{closing}^{{{stars}}}" if stars else closing
    hung = rf"\rlap{{${after}$}}" if after else ""
    return f"${opening}{digits}${hung}"


def latex_tabular(grid: Grid) -> str:
    """One table. A long text that all the columns share is set once, across them."""

    def line(row: Sequence[str]) -> str:
        texts, last = [*map(_latex_figure, row[grid.stubs :])], row[-1].strip()
        if len(texts) > len(set(texts)) == 1 and len(last) > 8 and not _NUMBER.fullmatch(last):
            texts = [rf"\multicolumn{{{len(texts)}}}{{c}}{{{texts[0]}}}"]
        cells = [*map(escape_latex, row[: grid.stubs]), *texts]
        return " & ".join(re.sub("^  ", r"\\quad ", cell) for cell in cells) + r" \\"

    starred = any(cell.endswith("*") for row in grid.rows for cell in row[grid.stubs :])
    figures = ("r@{\\hspace{1.8em}}" if starred else "r") * (len(grid.rows[0]) - grid.stubs)
    columns = r"lp{0.7\linewidth}" if grid.is_list else "l" * grid.stubs + figures
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += (
        [" & ".join(escape_latex(name.strip()) for name in grid.header) + r" \\", r"\midrule"]
        if grid.header
        else []
    )
    for position, row in enumerate(grid.rows):
        if position in grid.rules:
            lines.append(r"\midrule")
        lines.append(line(row))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
