"""The models. Each file holds one model's score and its docstring."""
