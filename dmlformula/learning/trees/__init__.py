"""Tree learners on one binning, one split search and one partition."""

from .boosting import Boosting
from .causal import CausalForest
from .forest import Forest
from .members import StackBoosting, StackForest
from .tree import Tree

__all__ = ["Boosting", "CausalForest", "Forest", "StackBoosting", "StackForest", "Tree"]
