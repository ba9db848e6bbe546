"""From the text of a formula to roles, terms and columns of numbers, on fitted or new rows."""
