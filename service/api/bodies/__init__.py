"""The formats of request and reply bodies."""
