"""Users' files: one reader and one writer of tables, and what each command makes of the columns."""
