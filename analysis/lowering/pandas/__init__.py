"""Lowering of pandas: tables, their rows and cells, dates, and `apply`."""
