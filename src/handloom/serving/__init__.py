"""Trained runs as policies, in the units of the hand or robot."""
