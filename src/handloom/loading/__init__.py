"""From a dataset to training samples."""
