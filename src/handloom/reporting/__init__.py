"""Pages on which to review a dataset."""
