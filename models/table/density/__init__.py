"""The exact density of a table's rows."""
