"""Linear learners: least squares, the logit and their penalised forms."""

from .learners import Lasso, Linear

__all__ = ["Lasso", "Linear"]
