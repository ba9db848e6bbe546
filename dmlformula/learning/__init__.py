"""Learners: the protocol, the built-in ones and the scikit-learn adapter."""
