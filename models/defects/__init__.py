"""Models that find small defects in images, and show where they are."""
