"""Which of a table's rows train the model, and how they are split."""
