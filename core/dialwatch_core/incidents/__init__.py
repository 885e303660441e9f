"""From scores and money at risk to alerts.

`tracker` holds an incident's whole life, and `incident` what is stored of it. `criteria` has the operator's choices,
among them the `budget` and the `ceilings`. `meter` measures a line's money against those. `alerts` writes the records,
with the sentences of `story`.
"""
