"""Stepwise least squares on products of lines, hinges and steps."""

from .learner import Splines

__all__ = ["Splines"]
