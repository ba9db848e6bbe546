"""Who gains, and whom to treat: individual effects, their tests, and treatment rules."""
