"""Layers for images, which know where each value lies."""
