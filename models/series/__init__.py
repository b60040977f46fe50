"""Time series: each row is judged by the window of rows before it."""
