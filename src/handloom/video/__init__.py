"""Decode and encode."""
