"""Schedules as data, and the IR builder that loop transforms share."""
