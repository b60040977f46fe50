"""Texts, alone or beside a table's other columns, judged through a pretrained sentence encoder."""
