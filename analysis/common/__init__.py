"""What every stage shares: reason codes, size limits, locks and side-effect-free lookups."""
