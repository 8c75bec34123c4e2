"""Readers of video corpora, as they lie when downloaded."""
