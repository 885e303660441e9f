"""Fraud that costs next to nothing, and so shows only as a pattern of calling: robocalls, SIM boxes and the like.

`traits` describes a busy line's latest calls of one side. The codebook's starting `prototypes`, which `starting.toml`
holds, say how likely that description is of each kind of fraud and of each kind of honest caller.
"""
