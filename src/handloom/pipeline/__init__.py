"""Recipes, the executor and the work folder."""
