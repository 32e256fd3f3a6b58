"""Runs ordinary Python functions on every core, with the answer that CPython gives."""
