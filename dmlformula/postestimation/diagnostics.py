"""Judging a finished fit: how good the nuisances are, and what the user must be warned of."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..crossfit.requests import Meaning, Nuisance
from ..data.checks.identification import linear_r2
from ..data.design import Design
from ..errors import (
    DataWarning,
    DMLWarning,
    LearnerWarning,
    OverlapWarning,
    StabilityWarning,
    WeakInstrumentWarning,
    quoted,
)
from ..estimation.engine import Run, Split, typical_overlap
from ..estimation.record import Diagnostic, Record
from ..fixed_effects.removal import DEMEANED, dummies_of
from ..inference.instruments import WEAK_F
from ..inference.repetitions import centre
from .first_stage import first_stage_table

POOR_OVERLAP = 0.02
"""The share of rows with an extreme propensity from which overlap is called poor."""
SEPARATED = 0.97
"""How often a treated row's prediction may exceed an untreated one's (the AUC)."""
LEAKED = 0.9999
SWING = 1.5
"""How far the spread between splits may raise an error, or a nuisance's error vary over them."""


def _by_name(splits: Sequence[Split]) -> dict[str, list[Nuisance]]:
    grouped: dict[str, list[Nuisance]] = {}
    for split in splits:
        for nuisance in split.nuisances:
            grouped.setdefault(nuisance.name, []).append(nuisance)
    return dict(sorted(grouped.items(), key=lambda item: item[1][0].role != "outcome"))


def _r2(mse: float, variance: float) -> float:
    return 1 - mse / variance if variance > 0 else np.nan


def diagnostics(splits: Sequence[Split]) -> list[Diagnostic]:
    """A row for each nuisance, followed by one for each member of its stack: means over splits."""
    rows = []
    for name, fits in _by_name(splits).items():
        first = fits[0]
        losses = [(first.learner, float(np.mean([fit.mse for fit in fits])), np.nan)]
        for members in zip(*(fit.members for fit in fits), strict=True):
            mse, weight = np.mean([(member.mse, member.weight) for member in members], axis=0)
            losses.append((members[0].learner, mse, weight))
        rows += [
            Diagnostic(
                name,
                first.role,
                learner,
                float(mse**0.5),
                float(_r2(mse, first.variance)),
                float(weight),
            )
            for learner, mse, weight in losses
        ]
    return rows


def fit_warnings(
    run: Run, splits: Sequence[Split], record: Record, narrower: str
) -> list[DMLWarning]:
    """All that a fit's user should hear of. ``narrower`` names estimands that need less overlap."""
    major = [
        s._replace(nuisances=[n for n in s.nuisances if n.name not in s.negligible]) for s in splits
    ]
    return [
        *_poor_overlap(splits, narrower),
        *_determined(run, splits),
        *_leaked(run, splits, record),
        *splits[0].warnings,
        *_weak(record),
        *_complaints(major),
        *_bad_nuisances(major, run.design.index.lags is not None),
        *unstable(record),
    ]


def _poor_overlap(splits: Sequence[Split], narrower: str) -> Iterator[DMLWarning]:
    overlap = typical_overlap(splits)
    if overlap is not None and overlap.extreme > POOR_OVERLAP * overlap.rows:
        estimands = f"{narrower}, " if narrower else ""
        yield OverlapWarning(
            f"Poor overlap: {overlap.extreme / overlap.rows:.1%} of the propensities of "
            f"`{overlap.name}` are next to 0 or 1, and "
            f"{overlap.clipped / overlap.rows:.1%} were clipped. The estimate leans on "
            f"extrapolation there. Consider {estimands}`trim=0.05`, or a smoother learner."
        )


def _determined(run: Run, splits: Sequence[Split]) -> Iterator[DMLWarning]:
    """Warn of a treatment that the controls predict so well that little variation is left."""
    design, overlap = run.design, typical_overlap(splits)
    fitted = {n.meaning: n for n in run.stores[0].nuisances.values()}
    for j, (name, d) in enumerate(zip(design.treatments, design.d.T, strict=True)):
        nuisance = fitted.get(Meaning("treatment", j))
        if (
            nuisance is None
            or overlap
            or name in design.variables.products
            or nuisance.name in splits[0].negligible
        ):
            continue
        r2, step = _r2(nuisance.mse, nuisance.variance), max(1, design.n // 20_000)
        high = d[::step] == d.max()
        auc = 0.0
        if 10 <= high.sum() <= len(high) - 10 and (high | (d[::step] == d.min())).all():
            lows, highs = np.sort(nuisance.values[::step][~high]), nuisance.values[::step][high]
            auc = np.mean(np.searchsorted(lows, highs)) / len(lows)
        if auc > SEPARATED or r2 > 0.99:
            also = f", AUC {auc:.3f}" if auc else ""
            yield OverlapWarning(
                f"Poor overlap: the controls all but determine `{name}` (held-out R-squared "
                f"{r2:.3f}{also}). Small errors of the learners then "
                "weigh heavily on the estimate. Check that no control is built from the treatment, "
                "and keep to rows where it varies."
            )


def _leaked(run: Run, splits: Sequence[Split], record: Record) -> Iterator[DMLWarning]:
    means = {
        nuisance.name
        for nuisance in splits[0].nuisances
        if (nuisance.role, nuisance.kind) == ("outcome", "mean")
        and nuisance.meaning != Meaning("g")
    }
    # A model such as `qte` never learns the outcome's mean.
    fits = [row.r2 for row in record.diagnostics if row.nuisance in means] or [
        linear_r2(run.design)
    ]
    if high := [r2 for r2 in fits if r2 > LEAKED]:
        yield DataWarning(
            f"The controls predict `{record.outcome}` all but perfectly (R-squared "
            f"{max(high):.6f}). Check that none of them is a copy of it, or measured with it."
        )


def _weak(record: Record) -> Iterator[DMLWarning]:
    if not record.first_stages:
        return
    f = first_stage_table(record)["F"]
    if f.min() < WEAK_F:
        remedy = "Report `robust_conf_set()`." if len(f) == 1 else "Find stronger instruments."
        yield WeakInstrumentWarning(
            f"Weak first stage: F = {f.min():.2f} for `{f.idxmin()}`, below "
            f"{WEAK_F:.0f}. The usual interval may not cover. {remedy}"
        )


def _complaints(splits: Sequence[Split]) -> Iterator[DMLWarning]:
    """One warning for each learner that reported trouble, naming the first fit."""
    by_learner: dict[str, set[tuple[int, str, int, str]]] = {}
    for rep, split in enumerate(splits):
        for complaint in (c for nuisance in split.nuisances for c in nuisance.complaints):
            by_learner.setdefault(complaint.learner, set()).add((rep, *complaint[1:]))
    for learner, found in sorted(by_learner.items()):
        rep, nuisance, fold, text = min(found)
        others = len({fit[:3] for fit in found}) - 1
        whole = next(n.learner for n in splits[rep].nuisances if n.name == nuisance)
        who = f"`{learner}`" if whole == learner else f"`{learner}`, a member of `{whole}`,"
        also = f" and in {others:,} other fits" if others else ""
        yield LearnerWarning(
            f"The learner {who} had trouble with `{nuisance}` in fold {fold + 1} of split "
            f"{rep + 1}{also}: {text.rstrip('.')}. "
            "See whether `dml.compare` gives the same estimate with other learners."
        )


def _bad_nuisances(splits: Sequence[Split], is_series: bool) -> Iterator[DMLWarning]:
    worse, swinging = [], []
    for name, fits in _by_name(splits).items():
        mse, noise = np.array([fit.mse for fit in fits]), 2 / np.sqrt(fits[0].n_units)
        # With few units the training mean itself scores well below zero.
        if (r2 := _r2(float(np.median(mse)), fits[0].variance)) < -0.1 - noise:
            worse.append((r2, name, fits[0].learner))
        if mse.max() > (SWING + noise) ** 2 * mse.min() + 1e-6 * fits[0].variance:
            swinging.append((name, *np.sqrt([mse.min(), mse.max()])))
    if worse:
        (r2, _, learner), names = min(worse), quoted(name for _, name, _ in sorted(worse))
        remedy = (
            "Each stretch of time is predicted from the others: difference whatever trends."
            if is_series
            else "It overfits or extrapolates: look for outliers, or use a more regularised one."
        )
        yield LearnerWarning(
            f"The learner `{learner}` predicts {names} worse than the mean does (held-out "
            f"R-squared {r2:.2f}). {remedy}"
        )
    for name, low, high in swinging[:1]:
        yield StabilityWarning(
            f"The held-out RMSE of `{name}` swings from {low:.3g} to {high:.3g} between splits. "
            "Look for outliers, or use a steadier learner."
        )


def unstable(record: Record) -> Iterator[DMLWarning]:
    """Warn where the choice of split matters about as much as the sample does."""
    own = centre(record.split_se, record.combine)
    raised = record.se / np.where(own > 0, own, np.inf)
    # Among very many parameters, some swing by chance.
    if np.quantile(raised, 0.9, method="higher") > SWING:
        j = int(raised.argmax())
        low, high = np.sort(record.split_params[:, j])[[0, -1]]
        yield StabilityWarning(
            f"The estimate of `{record.names[j]}` swings from {low:.4g} "
            f"to {high:.4g} between splits, which raises its standard "
            f"error {raised[j]:.1f} times. Raise `n_rep` or `n_folds`, or use a steadier learner."
        )


def shown_controls(design: Design) -> list[str]:
    """The controls, without the dummies and demeaned copies that stand for fixed effects."""
    if design.absorbed is None:
        return list(design.x.names)
    dummies = dummies_of(design.absorbable_factors)
    copies = {name + DEMEANED for name in design.x.names}
    return [name for name in design.x.names if name not in dummies and name not in copies]
