"""The errors and warnings that the package raises, and the phrases they share."""

import difflib
from collections.abc import Iterable


class DMLError(ValueError):
    """Base class of every error that names a problem with the call."""


class FormulaError(DMLError):
    """The formula cannot be read, or names something that does not exist."""


class DataError(DMLError):
    """The data hold values that the model cannot use."""


class IdentificationError(DMLError):
    """The data and the formula do not determine the parameter."""


class LearnerError(DMLError):
    """A learner is unknown, does not suit its target, or failed."""


class OptionError(DMLError):
    """An option is unknown or has a value that it cannot take."""


class NotSavedError(OptionError, AttributeError):
    """A loaded result lacks an attribute. It is of both kinds, for ``hasattr`` and completion."""


class DMLWarning(UserWarning):
    """Base class of every warning; each one also appears in ``summary()``."""


class OverlapWarning(DMLWarning):
    """The controls all but determine the treatment for some rows."""


class WeakInstrumentWarning(DMLWarning):
    """The first stage is too weak for the usual interval."""


class LearnerWarning(DMLWarning):
    """A learner did not converge, or predicts worse than the mean."""


class ClusterWarning(DMLWarning):
    """There are few clusters, or the rows look clustered and no cluster is given."""


class DataWarning(DMLWarning):
    """Some values look like a mistake in preparing the data."""


class SmallSampleWarning(DMLWarning):
    """An arm or a group has too few rows for a reliable standard error."""


class StabilityWarning(DMLWarning):
    """The result depends heavily on the split."""


def quoted(names: Iterable[object], most: int = 6) -> str:
    """List names in backticks for a message, cutting a long list short."""
    shown = [f"`{name}`" for name in names]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    """Such as "no rows", "1 row" or "2 rows"."""
    return f"1 {noun}" if count == 1 else f"{count or 'no'} {noun}s"


def suggest(name: object, known: Iterable[object]) -> str:
    """Return " Did you mean ...?" for the nearest known name, or nothing if none is near."""
    folded = {str(option).strip().casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    return f" Did you mean `{folded[nearest[0]]}`?" if nearest else ""


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not among an option's choices."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise OptionError(
            f"`{option}` cannot be {value!r}.{suggest(value, choices)} "
            f"The choices are {quoted(choices, most=20)}."
        )
