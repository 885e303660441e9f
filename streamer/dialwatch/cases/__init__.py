"""Cases: what analysts work. A case is an attack: the incidents that share calls, with the totals of all their lines.

A case is nothing but its records: the alerts, totals and blocks that `copies` keeps, and people's actions. `links`
says which records belong together, and `graph` follows those links. `case` says what follows from one case's records,
such as whether it is open, by way of its `incident`s and `decisions`. `table` holds every case in memory, and `queue`
picks and ranks them. `report` sums them up for one of the `periods`, and `export` writes them and their calls as
records. `accounts` finds lines by their account, and `versions` the verdicts behind a model.

`casework` records an action, whose `scope` says what it is on, and `effects` carries it out on a `detector`: the
running `group`, or a file's replay. `topic` keeps the records in Kafka, and `health` says whether the group is at
work. `erasure` takes a subscriber out of them, `commands` serves the command line, and `wording` has the sentences
that it shares with the page. `policies` follows the policy and changes it, for the page, the API and notifications.
"""
