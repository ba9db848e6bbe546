"""Double/debiased machine learning with a formula interface."""
