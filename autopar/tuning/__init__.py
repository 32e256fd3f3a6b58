"""Autotuning: searches for faster schedules, stores the winners, and applies them later."""
