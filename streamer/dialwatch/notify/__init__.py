"""Notifications: telling people and other systems of cases.

`news` says what a receiver has yet to be told of a case. `notices` words that, and sums a storm up. A customer's
receiver sees a case only through `customers`. `receivers` sends a notice, as a signed webhook or through Apprise, and
`retries` says when to try again. `notifier` is the job in `dialwatch serve` that joins them.
"""
