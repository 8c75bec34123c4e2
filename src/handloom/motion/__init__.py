"""Hands, camera and cuts, measured from video."""
