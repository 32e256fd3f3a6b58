"""The host's part of object graphs: table formats, copy-in and write-back."""
