"""Source rewriting: adds sites to a function's syntax tree, and compiles it again."""
