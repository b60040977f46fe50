"""How unusual a row is."""
