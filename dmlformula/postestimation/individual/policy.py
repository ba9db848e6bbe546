"""Treatment rules (Athey and Wager 2021): the best tree, and the value of any rule."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, Mask
from ...data.design import Design
from ...data.parts import Arms
from ...errors import DataError, FormulaError, OptionError, quoted
from ...estimation.engine import Run
from ...estimation.estimate import Estimate
from ...estimation.record import Branch, Estimand, Record, Rule
from ...estimation.solvers import solve_linear
from ...formula.expressions import Categories, present_rows
from ...learning.trees.rules import best_root
from ...options import check_whole
from ...runtime.parallel import on_threads
from ...runtime.workers import Workers
from ..heterogeneity import controlling_for
from ..moderators import Moderators, any_outside, present_in, refuse_roles, written_terms
from ..transformed import Derived
from .scores import Scores
from .splits import check_model, estimated, on_each_split, with_folds
from .variables import Offered, find_variables, level_values

MOST_DEPTH = 6
_COMPLIERS = (
    "The instrument identifies the effects of those whom it moves. The gains assume that others "
    "with the same controls have the same effects."
)


@dataclass(frozen=True, eq=False)
class Search:
    """What a tree may be: its variables and their codes, its depth, and the most that it treats."""

    offered: list[Offered]
    codes: Ints
    depth: int
    budget: float

    def tree(self, gains: Floats, weights: Floats, workers: Workers) -> tuple[list[Branch], Ints]:
        """The best tree for the rows with some weight, and the arm that it gives each of all rows.

        Deeper than two, each split is the first of the best tree of depth two on its rows.
        """
        nodes: list[Branch] = []
        arms, total, gains = np.zeros(len(weights), int), weights.sum(), gains * weights[:, None]

        def grow(rows: Ints, depth: int, budget: float) -> float:
            """Add the best subtree for some rows, and return the weight that it treats."""
            own, place = rows[weights[rows] > 0], len(nodes)
            w, sums = weights[own], gains[own].sum(axis=0)
            treats = sums.max() > 0 and w.sum() <= budget * (1 + 1e-9)
            arms[rows] = arm = int(sums.argmax() + 1) if treats else 0
            nodes.append(Branch(arm, w.sum() / total, sums.max() / w.sum()))
            codes = self.codes.take(own, axis=1)
            cut = best_root(codes, gains[own], w, min(depth, 2), budget, workers) if depth else None
            if cut is None:
                return w.sum() * treats
            variable, left = self.offered[cut.column], codes[cut.column] <= cut.code
            node = variable.branch(nodes[place], own[left], own[~left])
            left = variable.values[rows] <= node.threshold
            spent = grow(rows[left], depth - 1, cut.budget)
            nodes[place] = node._replace(children=(place + 1, len(nodes)))
            return spent + grow(rows[~left], depth - 1, budget - spent)

        grow(np.arange(len(weights)), self.depth, self.budget * total)
        return nodes, arms


def learn_policy(
    record: Record, run: Run, by: Any, scope: Mapping[str, Any], options: Mapping[str, Any]
) -> Derived:
    """The best tree on all rows, with the value of trees learned without each fold."""
    arms, budget = _arms(record, run, "policy"), options["budget"]
    check_whole("depth", options["depth"], 1, MOST_DEPTH)
    if budget is not None and not (isinstance(budget, Real) and 0 < float(budget) <= 1):
        raise OptionError(f"`budget` is the greatest share to treat, such as 0.2, not {budget!r}.")
    costs = _costs(run.design, arms, options["cost"])
    offered, codes, moderators = find_variables(run.design, by, scope)
    record, run, found = controlling_for(record, run, moderators)
    run, present = with_folds(run), moderators.present
    search = Search(offered, codes, options["depth"], float(budget or np.inf))

    def one(scores: list[Scores]) -> tuple[Floats, Floats, tuple[Ints, Floats]]:
        gains, weights, folds = _gains(scores, costs), scores[0].weights * present, scores[0].folds
        parts = (weights * cells[folds.cell] for cells in folds.train)
        each = np.array([search.tree(gains, part, scores[0].fit.pool)[1] for part in parts])
        return (
            gains,
            weights,
            (each[folds.labels, np.arange(len(gains))], _noise(each, weights, arms)),
        )

    gains, weights, held_out = zip(*on_each_split(run, one), strict=True)
    with on_threads(run.options.n_jobs) as workers:
        nodes = search.tree(np.mean(gains, axis=0), np.min(weights, axis=0), workers)[0]
    limit = "" if budget is None else f", treating at most {100 * budget:g}%"
    words = f"the best rule of depth {search.depth} on {moderators.label}{limit}, held out"
    record, run = _valued(record, run, words, costs, present, found, held_out)
    return replace(record, kind="rule", rule=Rule(arms.name, arms.levels, nodes)), run


def evaluate_rule(
    record: Record, run: Run, rule: Any, scope: Mapping[str, Any], cost: Any
) -> Derived:
    """The value of a rule that was not learned from these outcomes."""
    arms = _arms(record, run, "evaluate")
    costs, (given, moderators) = (
        _costs(run.design, arms, cost),
        _given(run.design, arms, rule, scope),
    )
    record, run, found = controlling_for(record, run, moderators)
    run = with_folds(run)
    fixed = [(given, np.zeros(len(arms)))] * run.splitter.n_rep
    return _valued(record, run, moderators.label, costs, moderators.present, found, fixed)


def _arms(record: Record, run: Run, what: str) -> Arms:
    check_model(record, run, what)
    if run.design.arms is None:
        raise OptionError(
            f"`{what}` needs one discrete treatment, and not {quoted(run.design.treatments)}. For "
            "a coded one, write `C(name)`; for how a dose's effect varies, use `iate`."
        )
    return run.design.arms


def _costs(design: Design, arms: Arms, cost: Any) -> Floats:
    """``(n, arms − 1)``, from a number or a column, or from one of those for each arm."""
    by_arm = dict.fromkeys(arms.levels[1:], 0 if cost is None else cost)
    if isinstance(cost, Mapping):
        by_arm = {str(level): value for level, value in cost.items()}
    if set(by_arm) != set(arms.levels[1:]):
        raise OptionError(
            f"`cost` needs an entry for each of {quoted(arms.levels[1:])}, and no other."
        )
    refuse_roles(design, [value for value in by_arm.values() if isinstance(value, str)])
    costs = np.column_stack([design.values(by_arm[level], "cost") for level in arms.levels[1:]])
    if costs.shape[1] != len(by_arm) or not np.isfinite(costs).all():
        raise OptionError("`cost` is a finite number or one column, or a dict of those by arm.")
    return costs


def _given(
    design: Design, arms: Arms, rule: Any, scope: Mapping[str, Any]
) -> tuple[Ints, Moderators]:
    """The arm that a condition, a column or an array gives each row."""
    if isinstance(rule, str) and rule not in design.source:
        label, is_condition = f"the rule {rule}", True
        try:
            terms, expanded = written_terms(design, f"I({rule})", scope)
            present = present_in(design, columns := terms.columns(expanded))
            (value,) = terms.evaluate(expanded, design.rows[present]).values()
        except FormulaError as error:
            raise FormulaError(
                f"{error} Write several conditions as `(a > 1) & (b < 2)`."
            ) from None
        values = value.labels if isinstance(value, Categories) else next(iter(value.values()))
    elif np.ndim(rule) == 0 and not isinstance(rule, str):
        raise OptionError(
            "`rule` is a condition such as 'age > 40', or each row's level of the treatment. The "
            "gains of a learned rule are its `value`."
        )
    else:
        columns = [design.source.variable("rule", rule)]
        refuse_roles(design, [rule] if isinstance(rule, str) else [])
        present = present_in(design, columns if isinstance(rule, str) else [])
        present &= present_rows(len(design.source), columns)[design.rows]
        label, values = "the given rule", columns[0].plain(design.rows[present])
        is_condition = columns[0].is_boolean
    codes, found = pd.factorize(values)
    given = np.zeros(design.n, dtype=int)
    given[present] = np.array(_arms_named(arms, found.tolist(), is_condition))[codes]
    dummies = 1.0 * np.equal.outer(given, range(1, len(arms)))
    return given, Moderators(label, arms.labels[1:], dummies, present, any_outside(design, columns))


def _arms_named(arms: Arms, values: list[Any], is_condition: bool) -> list[int]:
    """A condition that holds gives the second of two arms; other values name their level."""
    known: dict[Any, int] = {level: arm for arm, level in enumerate(arms.levels)}
    known |= {level: arm for arm, level in enumerate(level_values(arms.levels))}
    if is_condition and set(values) <= {0, 1}:
        known = {0: 0, 1: 1} if len(arms) == 2 else {}
    if unknown := [str(value) for value in values if value not in known]:
        raise DataError(
            f"A rule gives each row a level of `{arms.name}` ({quoted(arms.levels)}) or, if these "
            f"are two, is a condition such as `age > 40`. This one gives {quoted(unknown)}."
        )
    return [known[value] for value in values]


def _gains(scores: list[Scores], costs: Floats) -> Floats:
    return np.column_stack([own.signal for own in scores]) - costs


def _noise(each: Ints, weights: Floats, arms: Arms) -> Floats:
    """Against giving all each arm: the share of a rule's departures that the sample decides.

    It is the jackknife's variance of the folds' rules. By that share the held-out value varies more
    than its rows show, since each fold is also learned from for the others.
    """
    shares = np.array([np.mean(each == arm, axis=0) for arm in range(len(arms))])
    variance = (len(each) - 1) * weights @ np.sum(shares * (1 - shares), axis=0) / 2
    return np.minimum(variance / np.maximum((1 - shares) @ weights, 1e-300), 1)


def _valued(
    record: Record, run: Run, words: str, costs: Floats, present: Mask, found: Any, rules: Any
) -> Derived:
    net = ", net of the cost" if costs.any() else ""
    estimand = Estimand("Gain", f"Average gain{net}, from {words}")
    if (arms := run.design.arms) and arms.levels != ("0", "1"):
        treated = f", and treating means {arms.label(1)}" if len(arms) == 2 else ""
        estimand = estimand.qualified(f"where untreated means {arms.label(0)}{treated}")
    notes = (_COMPLIERS,) if run.design.instruments else ()
    value = partial(_value, costs, present, rules)
    return estimated(record, run, value, estimand, present, found, notes)


def _value(costs: Floats, present: Mask, rules: Any, scores: list[Scores]) -> Estimate:
    """The gain over giving everybody each arm."""
    arms, (given, noise) = scores[0].fit.design.arms, rules[scores[0].fit.rep]
    assert arms is not None
    gains = np.column_stack([np.zeros(len(given)), _gains(scores, costs)])
    own = gains[np.arange(len(given)), given]
    means = Estimate.stack([solve_linear(own - other, present, present) for other in gains.T])
    others = ["everybody"] if len(arms) == 2 else [f"everybody on {x}" for x in arms.levels[1:]]
    widened = means.transform(means.params, np.diag(np.sqrt(1 + noise)))
    return widened.named(*(f"over {name}" for name in ["nobody", *others]))
