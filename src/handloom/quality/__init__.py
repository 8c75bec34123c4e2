"""Measurements of trajectories and pictures, and the limits that judge them."""
