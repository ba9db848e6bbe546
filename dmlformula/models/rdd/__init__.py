"""Regression discontinuities."""
