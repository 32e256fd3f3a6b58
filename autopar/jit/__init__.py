"""The JIT: sites, guarded specialisations, tiering and on-stack replacement."""
