"""Options, errors and process state that the rest of the package shares."""
