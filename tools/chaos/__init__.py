"""Seeded faults against workers, `serve` and three brokers, and a checker that knows only what they put out.

A `trial` runs two groups at once, one that learns and one with a frozen model. Their `fleet`s of `processes` are
`forked`, so that a new one starts at once. The `feed` holds simulated traffic and `planted` frauds, whose outcome is
known. Some of it goes through `serve`, which the `outside` world uses: a switch, an analyst and a webhook receiver.

The `dealer` deals `faults` while calls flow. Then `checker`, `outcomes` and `sums` count what was lost or written
twice. `unsafe` is a faulty worker that they must catch.
"""
