"""Delimited text as raw cells, and one parser for each type of cell. Training and serving share them."""
