"""VITRA's model: a VLM that sums up the scene in one token, and a diffusion transformer that acts on it."""
