"""From a frame to checked float64 arrays."""

from .build import Needs, build_design
from .design import Arms, Design
from .source import Source

__all__ = ["Arms", "Design", "Needs", "Source", "build_design"]
