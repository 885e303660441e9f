"""Streaming fraud detection for telephone operators. `dialwatch.river` is the public part."""
