"""Training on texts, alone or beside a table's other columns."""
