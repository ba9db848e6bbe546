"""Tree learners on one binning, one split search and one partition."""

from .boosting import Boosting
from .forest import Forest
from .members import stack_members
from .tree import Tree

__all__ = ["Boosting", "Forest", "Tree", "stack_members"]
