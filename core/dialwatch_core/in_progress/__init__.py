"""Calls in progress: high-cost calls that have been dialled or answered, and have not yet ended.

`table` holds them, line by line. `events` puts them in and takes them out, and copes with events that are lost,
repeated or out of order. `checks` assesses a line at each of its events and again as its calls go on, and tells the
ranges what they have cost so far. Those three are parts of the kernel in `hot_path`. The `follower` owns the table in
Python, and turns it into stored records and back.

None of this changes a count: the windows still take a call at its end.
"""
