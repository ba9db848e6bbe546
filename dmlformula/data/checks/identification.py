"""Checks on the values of a design. Every model passes through ``check_design``.

Each check is cleared on a sample of rows where it can be: one row that breaks an exact relation
proves that the relation does not hold.
"""

import numpy as np
from scipy.sparse import csc_array, hstack
lazy from scipy.sparse.linalg import lsmr

from ...arrays import Floats, spread_rows, standardised
from ...errors import DataError, DMLWarning, IdentificationError, quoted
from ..controls import Controls
from ..design import Design
from ..factors import lies_within
from ..requirements import Requirements
from .copies import check_copies
from .mistakes import likely_mistakes
from .small_samples import few_clusters, heavy_weights, thin_levels

EXACT = 1e-6
"""A share of variance left unexplained that is put down to rounding in the saved data."""
_NARROW = 1000
_IF_COMPUTED = (
    "If one of these controls was computed from it, remove that one. Otherwise these data do not "
    "identify the effect, and leaving a control out would only confound it."
)


def _columns_by_role(design: Design) -> list[tuple[str, Floats, tuple[str, ...]]]:
    roles = [
        ("outcome", design.y[:, None], (design.outcome,)),
        ("treatment", design.d, design.treatments),
        ("instrument", design.z, design.instruments),
    ]
    return [(role, values, names) for role, values, names in roles if names]


def check_design(design: Design, needs: Requirements) -> list[DMLWarning]:
    """Raise if the design cannot give a meaningful estimate, and return warnings about it."""
    roles = _columns_by_role(design)
    for role, values, names in roles:
        check_variation(role, values, names)
    # A panel model finds the instruments for the outcome's own lags.
    lags = design.variables.past_outcomes.keys() if needs.within_units else set()
    # Instruments for who is observed stand for no treatment.
    if "selection" not in needs.roles and 0 < len(set(design.instruments) - lags) < len(
        set(design.treatments) - lags
    ):
        raise IdentificationError(
            f"There are fewer instruments ({quoted(design.instruments)}) than treatments "
            f"({quoted(design.treatments)}). Add one, or list an exogenous treatment among them."
        )
    _check_totals_row(design)
    for role, values, names in roles[1:]:
        for name, column in zip(names, values.T, strict=True):
            if _residual_shares(column[:, None], design.y[:, None])[0][0] < 1e-14:
                raise IdentificationError(
                    f"The {role} `{name}` is a copy of the outcome `{design.outcome}`."
                )
    found = []
    for x in design.by_formula().values():
        for role, values, names in roles:
            found += check_copies(role, values, names, x, design)
        for role, values, names in roles:
            check_span(role, values, names, x)
    found += [warning for check in needs.checks for warning in check(design, needs)]
    if not needs.absorbs:
        _check_cluster_dummies(design)
        found += thin_levels(design)
    return [*found, *few_clusters(design), *heavy_weights(design), *likely_mistakes(design)]


def check_variation(role: str, values: Floats, names: tuple[str, ...]) -> None:
    """Refuse a role with a constant column, or with collinear ones."""
    for rows in (spread_rows(len(values)), slice(None)):
        scaled = standardised(values[rows])
        constant = ~scaled.any(axis=0)
        spectrum, directions = np.linalg.eigh(scaled.T @ scaled)
        if not constant.any() and spectrum[0] > 1e-10:
            return
    if constant.any():
        raise IdentificationError(
            f"The {role} `{names[constant.argmax()]}` is constant on the {len(values):,} rows "
            "used. Check how it is coded, and which rows were dropped as missing."
        )
    involved = [name for name, w in zip(names, directions[:, 0], strict=True) if abs(w) > 1e-4]
    raise IdentificationError(f"The {role}s {quoted(involved)} are collinear. Remove one of them.")


def _check_totals_row(design: Design) -> None:
    """A spreadsheet's last row may hold the sums of the others."""
    columns = (design.y, design.d[:, 0])
    if design.n > 10 and all(
        abs(c[-1]) > np.abs(c[:-1]).max() and np.isclose(c[-1], c[:-1].sum(), 1e-3, 0)
        for c in columns
    ):
        raise DataError(
            f"The last row holds the totals of `{design.outcome}` and `{design.treatments[0]}`. "
            "Drop it, for example with `data.iloc[:-1]`."
        )


def _residual_shares(values: Floats, x: Floats) -> tuple[Floats, Floats]:
    """The shares of variance that least squares on ``x`` leaves, least first.

    Also returns the combinations of the columns of ``values`` to which the shares belong.
    """
    for rows in (spread_rows(len(x), 2 * (x.shape[1] + values.shape[1]) + 100), slice(None)):
        target, basis = standardised(values[rows]), standardised(x[rows])
        gram = basis.T @ basis
        gram[np.diag_indices_from(gram)] += 1e-12
        residual = target - basis @ np.linalg.solve(gram, basis.T @ target)
        shares, directions = np.linalg.eigh(residual.T @ residual)
        if shares[0] > 100 * EXACT:
            break
    return shares, directions


def linear_r2(design: Design) -> float:
    """How much of the outcome a line in the controls explains; exact only where that is near 1."""
    x = design.x.dense
    if not 0 < x.shape[1] <= min(_NARROW, design.n / 2):
        return 0.0
    return 1 - float(_residual_shares(design.y[:, None], x)[0][0])


def check_span(role: str, values: Floats, names: tuple[str, ...], x: Controls) -> None:
    """Refuse a variable, or a combination of those in one role, that is linear in the controls."""
    n, p = x.shape
    if p == 0 or n - p - len(names) < max(5, 0.1 * n):
        return
    if x.sparse is None and p <= _NARROW:
        shares, directions = _residual_shares(values, x.dense)
    else:
        shares, directions = _residual_shares_wide(values, x)
    # An outcome may be very predictable, and only an exact relation is a mistake.
    if shares[0] < (EXACT**2 if role == "outcome" else EXACT):
        involved = [name for name, w in zip(names, directions[:, 0], strict=True) if abs(w) > 0.01]
        subject = f"the {role}" if len(involved) == 1 else f"a combination of the {role}s"
        named = _built_from(values @ (directions[:, 0] / values.std(axis=0)), x)
        raise IdentificationError(
            f"The controls determine {subject} {quoted(involved)}: it is a linear function of "
            f"them{named}, so no variation is left to estimate an effect from. {_IF_COMPUTED}"
        )


def _built_from(target: Floats, x: Controls) -> str:
    """The controls in a linear relation, where these are few enough to find and to name."""
    if x.sparse is not None or not 0 < len(x.names) <= _NARROW:
        return ""
    rows = spread_rows(len(target), 20_000)
    coefs = np.linalg.lstsq(standardised(x.dense[rows]), standardised(target[rows]), rcond=None)[0]
    return f" ({quoted(name for name, b in zip(x.names, coefs, strict=True) if abs(b) > 1e-3)})"


def _residual_shares_wide(values: Floats, x: Controls) -> tuple[Floats, Floats]:
    """As ``_residual_shares``, by iteration, where cross-products would be too large."""
    for rows in (spread_rows(len(values), 4 * x.shape[1]), np.arange(len(values))):
        constant = np.full((len(rows), 1), len(rows) ** -0.5)
        basis = np.hstack([constant, standardised(x.dense[rows])])
        if x.sparse is not None:
            dummies = x.sparse[rows]
            lengths = np.sqrt(dummies.power(2).sum(axis=0))
            basis = hstack([csc_array(basis), dummies / np.maximum(lengths, 1e-300)], "csr")
        residual = standardised(values[rows])
        for column in residual.T:
            column -= basis @ lsmr(basis, column, atol=1e-5, btol=1e-5, maxiter=100)[0]
        shares, directions = np.linalg.eigh(residual.T @ residual)
        if shares[0] > 1e4 * EXACT:
            break
    return shares, directions


def _check_cluster_dummies(design: Design) -> None:
    """A held-out cluster's own dummy is never seen in training, so it would control for nothing."""
    for name, factor in design.large_factors.items():
        for cluster, codes in zip(design.variables.clusters, design.clusters, strict=True):
            if not lies_within(factor.codes, codes):
                continue
            advice = "The built-in models remove them exactly, as fixed effects."
            raise IdentificationError(
                f"The levels of the control `{name}` lie within single clusters of `{cluster}`. "
                f"Folds keep clusters whole, so no learner could estimate their effects. {advice}"
            )
