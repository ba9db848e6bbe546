"""Solving a score, and running it on every split."""
