"""Published encoders, whose layers come from `transformers`."""
