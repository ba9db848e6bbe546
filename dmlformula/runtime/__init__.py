"""Threads, joblib and dask, compiled kernels, and the caller's frame."""
