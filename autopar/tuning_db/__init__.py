"""The tuning database: tuned schedules on disk, and their lookup at compile time."""
