"""Fixed effects: declaring them, removing them, and what learners see beside them."""
