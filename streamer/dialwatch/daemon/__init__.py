"""`dialwatch run`. Start at worker.py; docs/architecture.md has the map."""
