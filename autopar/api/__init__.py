"""The decorators that users import."""
