"""Renderers of a report: terminal, HTML and JSON."""
