"""Inspector-executor and speculative plans, for loops with indirect accesses."""
