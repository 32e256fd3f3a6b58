"""Turns Python statements and the live values at their entry into typed IR."""
