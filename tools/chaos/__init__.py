"""Seeded faults against workers and broker, and a checker that knows only the topics."""
