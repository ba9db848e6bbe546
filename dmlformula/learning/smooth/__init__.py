"""Kernel ridge regression in a metric that it learns."""

from .kernel import KernelRidge

__all__ = ["KernelRidge"]
