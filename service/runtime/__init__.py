"""Models in service: loading, swapping and batching."""
