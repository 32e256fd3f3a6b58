"""Host support: Python that runs before, beside or after a kernel."""
