"""One pass over a dataset, which both `check` and `convert` make."""
