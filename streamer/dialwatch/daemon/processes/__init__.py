"""Several workers under one `dialwatch run`, since Python's lock keeps each to about one core.

The `supervisor` starts each `child`, which is a member of the group like any other, and knows nothing of its siblings.
A child has no port. It sends `reports`, which the supervisor merges into the series that a single worker would show.
"""
