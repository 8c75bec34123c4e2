"""The one trainer, and what each model gives it."""
