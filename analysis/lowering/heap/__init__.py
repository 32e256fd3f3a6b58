"""Object graphs: a class is a table with a column for each attribute, and a reference is a row."""
