"""Other packages' results, under the names that a table reads."""

from typing import Any, NamedTuple

import pandas as pd


class Fixest(NamedTuple):
    """A fit of pyfixest 0.70 or later."""

    params: pd.Series
    bse: pd.Series
    pvalues: pd.Series
    nobs: int
    outcome: str
    fixed_effects: tuple[str, ...]
    n_groups: list[int] | None

    @classmethod
    def of(cls, fit: Any) -> Fixest:
        """Read a fit."""
        figures, groups = (fit.coef(), fit.se(), fit.pvalue()), list(fit.variance_covariance.G)
        effects = fit.model.fixed_effects
        return cls(*figures, fit.sample_info.n_obs, fit.model.depvar, effects, groups or None)


def is_fixest(result: Any) -> bool:
    """Whether something is one fit of pyfixest."""
    return type(result).__module__.startswith("pyfixest") and hasattr(result, "sample_info")
