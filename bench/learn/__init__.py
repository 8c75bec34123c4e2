"""Trains each policy from nothing, and measures it."""
