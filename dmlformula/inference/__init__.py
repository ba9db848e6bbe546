"""Inference on arrays: covariance, repeated splits, joint bands, instruments, sensitivity."""
