"""Splits of the rows, a score's requests, and their held-out predictions."""
