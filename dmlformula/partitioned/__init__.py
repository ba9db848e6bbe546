"""Fits on rows beyond memory: a sample to check and to learn from, and sums over all the rows."""
