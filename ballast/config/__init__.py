"""One typed configuration for all stages."""
