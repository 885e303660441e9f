"""Who is behind each high-cost call: the line's owner, or an intruder?

A hacked line carries both people's calls, so counts over all of them dilute the fraud. Here each high-cost call of the
last 24 hours has a hidden state, owner or intruder, in a two-state Markov chain. This is section 3.3 of the LVQ paper.

`pricing` picks a line's high-cost calls out of its window. `traits` says what is noted about each, `describing` notes
it, and `owner` works out how likely the owner was to make such a call, from the line's own past. Each of the
`prototypes` is one kind of intruder, or one honest departure from habit. `chain` gives the likelihood of the calls
under a prototype, and each call's posterior. `risk` puts these together as money at risk.
`habits` says how much of each destination is usual, and `slow` keeps a longer memory than 24 hours. The calls that
attacks have `claims` on are no part of the owner's past.

`screening` decides after which calls that is done, and `assessment` hands the result to Python.
`survey` measures the network's own high-cost calls.
"""
