"""Difference in differences: its cohorts, score, averages and results."""
