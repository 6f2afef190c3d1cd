"""`ballast segment`: cuts long recordings into utterances that can be trained on."""
