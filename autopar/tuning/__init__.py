"""Searches for faster schedules, keeps the winners on disk, and applies them to later calls."""
