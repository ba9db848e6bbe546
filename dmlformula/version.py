"""The package's version, which a result records."""

__version__ = "0.2.0"
