"""What the rest is built on: the extension, buffers, argument checks, files and the cache."""
