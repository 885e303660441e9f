"""Which calls were an attack's, and what they came to.

An `attack` is kept line by line, in the line's own partition, so a call can count only once. Its `claims` tell its
calls by their numbers and times, in a form that the kernels read. `blame` chooses the claims, and the `register` holds
a partition's attacks and keeps their `totals` exact. The incidents on lines, accounts and ranges that share an attack's
calls are named in its totals, and that is what makes them one case.
"""
