"""The endpoints, and the formats of their bodies."""
