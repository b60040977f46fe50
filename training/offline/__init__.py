"""Commands that run a saved model over files."""
