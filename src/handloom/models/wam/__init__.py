"""SWAM's world-action model: a Wan video stream, and an action stream that reads it."""
