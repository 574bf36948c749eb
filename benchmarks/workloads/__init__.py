"""One module per op, each with a `cases()` generator."""
