"""Small programs that benchmarks.overheads starts afresh. Each prints lines of JSON."""
