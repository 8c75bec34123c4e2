"""Predictions to look at, and measurements of a run."""
