"""A rendered first-person scene with known truth."""
