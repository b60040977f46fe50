"""Fitting the score of a table model."""
