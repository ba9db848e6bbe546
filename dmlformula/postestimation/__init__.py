"""What follows from a fit: heterogeneity, sensitivity, balance and diagnostics."""
