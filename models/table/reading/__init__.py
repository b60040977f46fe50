"""Users' table files."""
