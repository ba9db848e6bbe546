"""Drawing. Each function takes numbers and perhaps axes, and returns the axes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter
from mpl_toolkits.axes_grid1 import make_axes_locatable
from scipy.special import expit, logit

from ..arrays import Floats

BLUE, ORANGE, GREY = "#1f5c99", "#d1701c", "#777777"
_EXTREME = 1e-4
_REACH = 4
"""Beyond this multiple of the scenario and the robustness value, a benchmark is on the edge."""


def _text(label: object) -> str:
    """Keep matplotlib from reading a name as mathematics, or as one to leave out of a legend."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _axes(
    ax: Any, xlabel: str = "", ylabel: str = "", size: tuple[float, float] = (6.0, 3.8)
) -> Any:
    if ax is None:
        ax = plt.subplots(figsize=size, layout="tight")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlabel=_text(xlabel), ylabel=_text(ylabel))
    return ax


def _rows(ax: Any, names: Sequence[object]) -> Floats:
    """Label one row for each name, from the top down."""
    positions = np.arange(len(names))
    ax.set_yticks(positions, [_text(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return positions


def coefficients(
    names: Sequence[str],
    params: Floats,
    limits: Floats,
    label: str,
    ax: Any,
    null: float | None = 0,
) -> Any:
    """A point and an interval for each parameter."""
    ax = _axes(ax, label, size=(6.0, 1.2 + 0.35 * len(params)))
    positions = _rows(ax, names)
    if null is not None:
        ax.axvline(null, color=GREY, linewidth=0.8)
    ax.hlines(positions, *limits.T, color=BLUE)
    ax.plot(params, positions, "o", color=BLUE)
    return ax


def curves(
    lines: Mapping[str, pd.DataFrame],
    xlabel: str,
    ylabel: str,
    level: str,
    ax: Any,
    points: bool = False,
    base: float | None = None,
    zero: bool = True,
) -> Any:
    """Effects along a variable. Each frame has x, effect, and pointwise and joint limits."""
    ax = _axes(ax, xlabel, ylabel)
    if zero:
        ax.axhline(0, color=GREY, linewidth=0.8)
    for k, (name, line) in enumerate(lines.items()):
        colour = (BLUE, ORANGE)[k] if k < 2 else f"C{k}"
        labels = [f"{level} joint band", f"{level} pointwise"] if k == 0 else [None, None]
        for ends, weight, label in zip(
            (("low", "high"), ("lower", "upper")), (0, 1), labels, strict=True
        ):
            low, high = line[ends[0]], line[ends[1]]
            if points:
                ax.vlines(line["x"], low, high, colour, linewidth=(1, 3)[weight], label=label)
            else:
                ax.fill_between(
                    line["x"],
                    low,
                    high,
                    color=colour,
                    alpha=(0.12, 0.25)[weight],
                    linewidth=0,
                    label=label,
                )
        style = {"marker": "o", "linestyle": "", "markerfacecolor": "white"} if points else {}
        ax.plot(
            line["x"],
            line["effect"],
            color=colour,
            label=_text(name) if len(lines) > 1 else None,
            **style,
        )
        if (line["x"] == line["x"].round()).all():
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if base is not None:
        ax.axvline(base, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
        at_top = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "va": "top"}
        ax.annotate(
            "Base of the later effects", (base, 1), (3, -2), color=GREY, fontsize=9, **at_top
        )
        if not any((line["x"] == base).any() for line in lines.values()):
            ax.plot(base, 0, "o", color=GREY)
    _legend_above(ax)
    return ax


def discontinuity(bins: Any, lines: Any, cutoff: float, xlabel: str, ylabel: str, ax: Any) -> Any:
    """The outcome's means in bins of a score, and a line on each side of the cutoff."""
    ax = _axes(ax, xlabel, ylabel)
    ax.axvline(cutoff, color=GREY, linewidth=0.8, linestyle=":")
    ax.plot(*bins, "o", color=BLUE, markersize=4, label="Means in bins")
    for line, label in zip(lines, ("Local fits within the bandwidth", None), strict=True):
        ax.plot(*line, color=ORANGE, linewidth=2, label=label)
    _legend_above(ax)
    return ax


def over_splits(
    estimates: Floats, margins: Floats, overall: Sequence[float], label: str, level: str, ax: Any
) -> Any:
    """Each split's interval, in order of size, against the combined estimate and its interval."""
    ax = _axes(ax, "Splits, in order of their estimates", label)
    order, positions = np.argsort(estimates), np.arange(1, len(estimates) + 1)
    ax.axhspan(*overall[1:], color=ORANGE, alpha=0.15, linewidth=0)
    ax.axhline(overall[0], color=ORANGE, label=f"Combined, with {level} interval")
    ax.errorbar(
        positions,
        estimates[order],
        margins[order],
        fmt="o",
        color=BLUE,
        markersize=4,
        linewidth=0.8,
        label="Each split",
    )
    ax.set_xlim(0.5, len(estimates) + 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend_above(ax)
    return ax


def _legend_above(ax: Any) -> None:
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0.2}
    ax.legend(frameon=False, ncols=4, columnspacing=1, handletextpad=0.4, fontsize=9, **place)


def overlap(
    by_arm: Mapping[str, tuple[Floats, Floats]], label: str, balance: pd.DataFrame, ax: Any
) -> Any:
    """Each arm's propensities with their weights and, beside them, the balance of the controls."""
    ax = _axes(
        ax, f"{label} (logit scale)", "Share of the arm", (9.0, max(3.8, 1.2 + 0.2 * len(balance)))
    )
    # On the scale of the log odds, propensities near zero or one are spread out like the others.
    odds = {name: logit(p.clip(_EXTREME, 1 - _EXTREME)) for name, (p, _) in by_arm.items()}
    every = np.concatenate(list(odds.values()))
    edges = np.linspace(every.min() - 0.2, every.max() + 0.2, 41)
    for colour, (name, (p, w)) in zip((ORANGE, BLUE), by_arm.items(), strict=True):
        # One bar for all the rows beyond the axis would dwarf the others.
        shares, drawn = w / w.sum(), np.abs(p - 0.5) < 0.5 - _EXTREME
        beyond = shares[~drawn].sum()
        said = f"{name} ({beyond:.0%} off scale)" if beyond >= 0.005 else name
        ax.hist(
            odds[name], edges, weights=shares * drawn, color=colour, alpha=0.5, label=_text(said)
        )
    ticks = _chance_ticks(edges[0], edges[-1])
    ax.set_xticks(logit(ticks), [f"{tick:g}" for tick in ticks])
    ax.set_xlim(edges[0], edges[-1])
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _legend_above(ax)
    if len(balance):
        names = [name if len(name) <= 24 else f"{name[:22]}..." for name in balance.index]
        room = 0.45 + 0.08 * max(map(len, names))
        side = make_axes_locatable(ax).append_axes("right", size="100%", pad=room)
        positions = _rows(_axes(side, "Standardised difference in means"), names)
        side.axvspan(-0.1, 0.1, color=GREY, alpha=0.12, linewidth=0)
        side.axvline(0, color=GREY, linewidth=0.8)
        side.plot(balance["raw"], positions, "o", color=GREY, markerfacecolor="white", label="Raw")
        side.plot(balance["weighted"], positions, "o", color=BLUE, label="Weighted")
        _legend_above(side)
    return ax


def _chance_ticks(low: float, high: float) -> Floats:
    """Round probabilities between two log odds."""
    if high - low < 4:
        ticks = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*expit([low, high])))
    else:
        tail = np.array(
            [1e-4, 1e-3, 0.01, 0.1] if high - low > 7 else [1e-4, 1e-3, 0.01, 0.05, 0.2]
        )
        ticks = np.concatenate([tail, [0.5], 1 - tail[::-1]])
    return ticks[(ticks > expit(low)) & (ticks < expit(high))].round(6)


def residuals(x: Floats, y: Floats, weights: Floats, xlabel: str, ylabel: str, ax: Any) -> Any:
    """Means of y in twenty bins of x, with the least-squares line through the origin."""
    ax = _axes(ax, xlabel, ylabel)
    bins = np.searchsorted(np.unique(np.quantile(x, np.linspace(0, 1, 21)[1:-1])), x)
    mass = np.bincount(bins, weights)
    means = [np.bincount(bins, weights * values)[mass > 0] / mass[mass > 0] for values in (x, y)]
    slope, ends = (weights * x) @ y / ((weights * x) @ x), means[0][[0, -1]]
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(*means, "o", color=BLUE, label="Means in 20 bins")
    ax.plot(ends, slope * ends, color=ORANGE, label=f"Slope {slope:,.4g}, first split")
    _legend_above(ax)
    return ax


def contours(
    bound: Callable[[Floats, Floats], Floats],
    marks: Mapping[str, Sequence[float]],
    null: float,
    title: str,
    assigned: str,
    ax: Any,
) -> Any:
    """A bound over (cf_d, cf_y), with the null's contour, the scenario, the RV and benchmarks."""
    ax = _axes(
        ax, f"Confounding of the {assigned} (cf_d)", "Confounding of the outcome (cf_y)", (7.2, 4.6)
    )
    points = np.array(list(marks.values()))
    reach = np.minimum(points.max(axis=0), _REACH * points[:2].max())
    right, top = corner = np.clip(1.25 * reach, 0.05, 0.99)
    cf_d, cf_y = np.meshgrid(right * np.linspace(0, 1, 80) ** 2, top * np.linspace(0, 1, 80) ** 2)
    values = np.ma.masked_invalid(bound(cf_d, cf_y))
    levels = [x for x in MaxNLocator(8).tick_values(values.min(), values.max()) if x != null]
    ax.clabel(
        ax.contour(cf_d, cf_y, values, levels, colors=GREY, linewidths=0.7, linestyles="solid"),
        fontsize=8,
    )
    if values.min() < null < values.max():
        ax.clabel(ax.contour(cf_d, cf_y, values, [null], colors=ORANGE, linewidths=1.8), fmt="%g")
    for k, (label, point) in enumerate(zip(marks, points, strict=True)):
        style = {"marker": "osD^vP"[k % 6], "color": (BLUE, ORANGE)[k] if k < 2 else f"C{k}"}
        if (point > corner).any():
            label = f"{label}: {point[0]:.0%}, {point[1]:.0%} (off scale)"
            style["markerfacecolor"] = "white"
        ax.plot(
            *np.minimum(point, corner), ls="", label=_text(label), clip_on=False, zorder=3, **style
        )
    ax.legend(
        frameon=False, loc="upper left", bbox_to_anchor=(1.02, 1), fontsize=9, handletextpad=0.2
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_title(_text(title), fontsize=11)
    return ax


def tree(
    lines: Sequence[tuple[int, float, float, str]], boxes: Sequence[tuple[int, str, int]], ax: Any
) -> Any:
    """Labelled lines (depth, from, to, text), and a box (depth, text, colour) on each height."""
    deepest = max(depth for depth, _, _ in boxes)
    ax = _axes(ax, size=(2.0 + 2.2 * deepest, 0.5 + 0.8 * len(boxes)))
    for depth, start, end, text in lines:
        ax.plot([depth, depth, depth + 1], [start, end, end], color=GREY, linewidth=1)
        ax.annotate(_text(text), (depth, end), (5, 4), textcoords="offset points")
    for height, (depth, text, arm) in enumerate(boxes):
        colour = (GREY, BLUE, ORANGE)[arm] if arm < 3 else f"C{arm - 1}"
        style = {"boxstyle": "round,pad=0.4", "facecolor": colour, "linewidth": 0}
        ax.text(depth, height, _text(text), color="white", va="center", bbox=style)
    ax.set(xlim=(-0.05, deepest + 0.7), ylim=(len(boxes) - 0.5, -0.6))
    ax.set_axis_off()
    return ax


def shares(values: pd.Series, label: str, ax: Any) -> Any:
    """A bar for each of some shares."""
    ax = _axes(ax, label, size=(6.0, 1.2 + 0.3 * len(values)))
    ax.barh(_rows(ax, list(values.index)), values, color=BLUE, height=0.6)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def scatter(x: Floats, y: Floats, xlabel: str, ylabel: str, ax: Any) -> Any:
    """A faint point for each row."""
    ax = _axes(ax, xlabel, ylabel)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(x, y, ".", color=BLUE, alpha=min(1, 20 / np.sqrt(len(x))), markeredgewidth=0)
    return ax


def targeting(curve: pd.Series, label: str, ax: Any) -> Any:
    """A gain along the share of the rows that is treated."""
    ax = _axes(ax, "Share of the rows, from the greatest predicted effect down", label)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(curve.index, curve, color=BLUE)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax
