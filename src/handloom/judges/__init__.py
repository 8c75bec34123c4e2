"""Models that look at pictures: VLM clients and the embedded object namer."""
