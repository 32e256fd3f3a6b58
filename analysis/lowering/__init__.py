"""Lowering: abstract interpretation of Python statements on live inputs, which emits typed IR."""
