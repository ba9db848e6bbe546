"""The partially linear panel model."""
