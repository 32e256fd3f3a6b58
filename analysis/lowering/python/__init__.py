"""Lowering of the language: expressions, statements, calls and regions."""
