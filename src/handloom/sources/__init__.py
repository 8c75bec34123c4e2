"""Readers of the user's inputs."""
