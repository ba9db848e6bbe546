"""A partition's design, coded as the sample's is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..data.controls import Controls
from ..data.design import Design
from ..data.reading import Call
from ..data.roles import arm_codes
from ..frames.source import Source
from .survey import usable


@dataclass(frozen=True)
class Coding:
    """What a worker needs of the sample.

    Attributes
    ----------
    blank : Design
        The sample's, without rows.
    mean_weight : float
        Of all the rows used.
    ranges : mapping
        For each control whose far cells the learners do not take as they stand, its range.
    """

    call: Call
    blank: Design
    mean_weight: float
    ranges: Mapping[str, tuple[float, float]]

    @classmethod
    def of(cls, call: Call, sample: Design, mean_weight: float) -> Coding:
        """That of a sample, once it is checked."""
        variables, none = sample.variables, np.arange(0)
        ranges = {
            name: (column.min(), column.max())
            for name, column in zip(sample.x.names, sample.x.dense.T, strict=True)
            if variables.slips.keys() & set(variables.of_controls[name])
        }
        blank = replace(sample, weights=None, factors={}, source=Source({})).take(none)
        return cls(call, blank, mean_weight, ranges)

    def design(self, frame: pd.DataFrame) -> Design | None:
        """That of a partition, unless it has no usable row. Its clusters are not numbered."""
        source, blank = usable(self.call, frame).source, self.blank
        if not len(source):
            return None
        made = {part: encode(source)[0] for part, encode in blank.variables.encoders.items()}
        x, d = made["x"].dense, made["d"].dense
        z = made["z"].dense if "z" in made else d[:, :0]
        if tuple(made["x"].names) != blank.x.names:
            x = x.T[[made["x"].names.index(name) for name in blank.x.names]].T
        for name, limits in self.ranges.items():
            np.clip(column := x[:, blank.x.names.index(name)], *limits, out=column)
        return replace(
            blank,
            y=made["y"].dense[:, 0],
            d=d,
            z=z,
            x=Controls(x, None, blank.x.names),
            source=source,
            rows=np.arange(len(source)),
            arms=blank.arms and replace(blank.arms, code=arm_codes(d)),
            instrument_arms=blank.instrument_arms
            and replace(blank.instrument_arms, code=arm_codes(z)),
            weights=self._weights(source),
            clusters=(),
        )

    def _weights(self, source: Source) -> Floats | None:
        if self.call.weights is None:
            return None
        column = source.variable("weights", self.call.weights)
        return column.numbers(slice(None), "weights") / self.mean_weight
