"""Linear learners: least squares, the logit and their penalised forms."""

from .ordinary import Linear
from .penalised import ElasticNet, Lasso, Ridge
from .plugin import RLasso
from .quadratic import QuadraticLasso

__all__ = ["ElasticNet", "Lasso", "Linear", "QuadraticLasso", "RLasso", "Ridge"]
