"""Defects in files, which are those of images."""

from dataclasses import replace

from flowgauge.training.image import formats as images

FORMATS = replace(images.FORMATS, write_samples=None)
