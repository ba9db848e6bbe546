"""What a fit says about its instruments, over all the splits."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import OptionError
from ..estimation.record import Record
from ..inference import hypotheses, intervals
from ..inference.instruments import robust_set
from ..inference.repetitions import centre


def first_stage_table(record: Record) -> pd.DataFrame:
    """The first stage of each treatment."""
    coefs, errors, f, r2 = (
        centre([getattr(stage, name) for stage in record.first_stages], record.combine)
        for name in ("coefs", "errors", "f", "partial_r2")
    )
    count = coefs.shape[1] - len(coefs) + 1
    table = {"coef": coefs[:, 0], "se": errors[:, 0]} if coefs.shape[1] == 1 else {}
    own = record.first_stages[0].df
    df = np.full(len(f), record.df) if own is None else np.minimum(own, record.df)
    p_values = np.array([intervals.wald_p_value(f[j] * count, count, df[j]) for j in range(len(f))])
    table |= {"F": f, "pvalue": p_values} | ({} if np.isnan(r2).all() else {"partial_r2": r2})
    return pd.DataFrame(table, index=list(record.names))


def anderson_rubin(record: Record, alpha: float) -> list[tuple[float, float]]:
    """The confidence set that needs no strength."""
    stages = record.first_stages
    treatments, count = stages[0].coefs.shape
    if treatments > 1:
        raise OptionError(f"`robust_conf_set` needs one treatment, and there are {treatments}.")
    return robust_set(stages, intervals.score_critical_value(alpha, count, record.df))


def hansen(record: Record) -> Any:
    """The test of the over-identifying restrictions."""
    stages = record.first_stages
    treatments, count = stages[0].coefs.shape
    if count == treatments:
        raise OptionError("`overid_test` needs more instruments than treatments.")
    statistic = float(centre([stage.j for stage in stages], record.combine))
    return hypotheses.joint_result(statistic, count - treatments, np.inf, use_f=False)
