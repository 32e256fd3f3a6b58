"""Analysis of Python syntax: functions, scopes, liveness and regions. It loads no NumPy."""
