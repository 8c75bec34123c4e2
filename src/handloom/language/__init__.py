"""Captions for spans."""
