"""Training and offline jobs for models of defects."""
