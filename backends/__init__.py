"""The back ends: loop transforms, parallel plans, and code generation for each target."""
