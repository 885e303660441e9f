"""Calls in progress: high-cost calls that have been dialled or answered, and have not yet ended.

`table` holds them, line by line, and copes with events that are lost, repeated or out of order. `follower` assesses a
line at each of its events and again as its calls go on, and tells the ranges what they have cost so far.

None of this touches the windows, which still take a call at its end.
"""
