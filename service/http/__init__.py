"""The transport: from a socket to a call, and back."""
