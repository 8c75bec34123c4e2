"""Makes one dataset of several, or a better one of one."""
