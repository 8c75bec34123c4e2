"""One small reader for each format of logs."""
