"""Too few clusters, arms too small, levels too thin and weights too uneven."""

from collections.abc import Iterator

from ...arrays import effective_size
from ...errors import ClusterWarning, DMLWarning, IdentificationError, SmallSampleWarning, counted
from ..design import Design
from ..factors import MANY_LEVELS
from ..requirements import Requirements

FEW_CLUSTERS = 20
SMALL_ARM = 10
LEARNABLE_ARM = 5


def few_clusters(design: Design) -> Iterator[DMLWarning]:
    """Refuse under three clusters, and warn of few."""
    for name, count in zip(design.variables.clusters, design.cluster_counts, strict=True):
        if count < 3:
            raise IdentificationError(
                f"`{name}` has {counted(count, 'cluster')}; a clustered standard error "
                "needs at least 3, and a reliable one far more."
            )
        if count < FEW_CLUSTERS:
            yield ClusterWarning(
                f"`{name}` has only {count} clusters. With fewer than {FEW_CLUSTERS}, clustered "
                "standard errors are unreliable. Cluster at a finer level if that is valid."
            )


def small_arms(design: Design, needs: Requirements) -> Iterator[DMLWarning]:
    """Refuse an arm with too few units to learn from, and warn of one with few."""
    for role, arms in (("treatment", design.arms), ("instrument", design.instrument_arms)):
        if arms is None:
            continue
        counts = [design.count_units(arms.rows(arm)) for arm in range(len(arms))]
        count, least = min(counts), LEARNABLE_ARM if needs.in_arms(role) else 2
        found = f"The arm `{arms.label(counts.index(count))}` has only {design.units(count)}"
        advice = []
        if design.clusters:
            advice.append(" If they are units that adopt a policy in a panel, use `dml.did`.")
        if len(arms) > 2:
            advice.append(" Merge it with a like arm, or leave out its rows.")
        if count < min(least, *design.cluster_counts, design.n):
            raise IdentificationError(
                f"{found}, too few to learn from: this model needs at least {least}."
                + "".join(advice)
            )
        if count < min(SMALL_ARM, *design.cluster_counts, design.n):
            yield SmallSampleWarning(
                f"{found}. With fewer than {SMALL_ARM}, standard errors are unreliable."
                + "".join(advice)
            )


def thin_levels(design: Design) -> Iterator[DMLWarning]:
    """Shrinking L levels' effects leaves a bias of the order of L/√n standard errors."""
    for name, factor in design.factors.items():
        if factor.n_levels > max(MANY_LEVELS, 2 * design.n**0.5):
            yield SmallSampleWarning(
                f"`{name}` has {factor.n_levels:,} levels in {design.n:,} rows, so many that a "
                "learner shrinks their effects. If they move both the outcome and the treatment, "
                "the estimate is biased. Compare with a built-in model, which removes them."
            )


def heavy_weights(design: Design) -> Iterator[DMLWarning]:
    """Warn of weights under which a few rows decide everything."""
    if design.weights is not None:
        effective = effective_size(design.weights)
        if effective < min(FEW_CLUSTERS, design.n / 10):
            yield SmallSampleWarning(
                f"The weights `{design.variables.weights}` are so uneven that {design.n:,} rows "
                f"count as {effective:.1f}, and standard errors are unreliable. Capping the "
                "largest helps, but changes the population that the estimate is for."
            )
