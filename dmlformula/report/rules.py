"""A treatment rule as text and as a drawing."""

from collections.abc import Iterator
from typing import Any

from ..estimation.record import Branch, Rule
from .markup import Grid, formatter
lazy from . import plots

_LISTED_LEVELS = 4


def conditions(node: Branch) -> tuple[str, str]:
    """When a row goes to each child."""
    if not node.levels:
        number = f"{node.threshold:.17g}" if node.threshold % 1 == 0 else str(node.threshold)
        return f"{node.name} <= {number}", f"{node.name} > {number}"
    first, second = (
        f"{node.name} is {' or '.join(map(str, own))}"
        if len(own) <= max(_LISTED_LEVELS, len(other))
        else f"{node.name} is not {' or '.join(map(str, other))}"
        for own, other in (node.levels, node.levels[::-1])
    )
    return first, second


def _leaves(rule: Rule, place: int = 0) -> Iterator[tuple[list[str], Branch]]:
    node = rule.nodes[place]
    if not node.children:
        yield [], node
        return
    for child, condition in zip(node.children, conditions(node), strict=True):
        bound = condition.rpartition(" ")[0]
        for path, leaf in _leaves(rule, child):
            tightened = not node.levels and any(x.rpartition(" ")[0] == bound for x in path)
            yield path if tightened else [condition, *path], leaf


def action(rule: Rule, leaf: Branch) -> str:
    """What a leaf assigns."""
    return f"{rule.treatment} = {rule.arms[leaf.arm]}"


def rule_grid(rule: Rule, se: float) -> Grid:
    """A line for each leaf."""
    show = formatter(se or 1.0)
    rows = [
        [
            " and ".join(path) or "everybody",
            action(rule, leaf),
            f"{leaf.share:.1%}",
            show(leaf.gain),
        ]
        for path, leaf in _leaves(rule)
    ]
    return Grid(["If", "Give", "Share", "Gain in sample"], rows, stubs=2)


def plot_rule(rule: Rule, ax: Any) -> Any:
    """The tree, from its root on the left to a box for each leaf on the right."""
    lines: list[tuple[int, float, float, str]] = []
    boxes: list[tuple[int, str, int]] = []

    def place(position: int, depth: int) -> float:
        node = rule.nodes[position]
        if not node.children:
            boxes.append((depth, f"{action(rule, node)}\n{node.share:.1%} of rows", node.arm))
            return len(boxes) - 1
        heights = [place(child, depth + 1) for child in node.children]
        middle = sum(heights) / 2
        lines.extend((depth, middle, *x) for x in zip(heights, conditions(node), strict=True))
        return middle

    place(0, 0)
    return plots.tree(lines, boxes, ax)
