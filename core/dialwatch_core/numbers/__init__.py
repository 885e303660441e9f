"""Telephone numbers: how they are spelled, what kind they are, where they lead and what a call to them costs.

The facts come from the `phonenumbers` package. Its parser takes tens of microseconds a number, so `plan` compiles
its patterns into tables, which the kernels of `spelling`, `kinds` and `prices` look up.

To spell a number, `spelling` takes off `addresses` and `clutter`, `dial_strings` finds the number in what is left, and
`reading` tries the region's ways of `dialling`. A `tariff` is a plan with its prices, which are `relative` where no
deck has them. `emergency` knows the calls for help.
"""
