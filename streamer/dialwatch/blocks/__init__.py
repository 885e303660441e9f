"""Blocks: which calls the switch is told to refuse.

Blocks are records on one compacted topic, which whoever reads it holds in memory as a `table`.
`gate` decides one call from that table and the policy, and is what `dialwatch serve` answers the switch with.
`pace` counts calls a minute for it.

`dialwatch block` writes through `manual`, and the page and the API through `cases.group`. `terms` reads what they name.
`automatic` has the rules by which the workers block, and `callbacks` keeps a line open after a call for help.
"""
