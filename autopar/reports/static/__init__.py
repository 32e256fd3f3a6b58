"""Static reports, from source that is not run."""
