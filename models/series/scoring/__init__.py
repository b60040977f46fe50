"""The score of a window, and its reasons."""
