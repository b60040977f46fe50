"""Training and scoring files for time series."""
