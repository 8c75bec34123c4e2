"""Poses, lenses and the hand skeleton."""
