"""The LeRobot format and its statistics."""
