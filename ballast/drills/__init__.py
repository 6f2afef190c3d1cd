"""`ballast drill`: causes failures from outside the trainer, through its data and its configuration."""
