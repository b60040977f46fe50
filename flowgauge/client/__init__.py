"""A Python client for a running service."""

from flowgauge.client.client import Client

__all__ = ["Client"]
