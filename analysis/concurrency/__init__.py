"""Which calls in code that stays in CPython may run ahead of their turn."""
