"""Windows, codebook and roles: arrays in, arrays out. `Power` is the public part."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dialwatch_core.power.model import Power

__all__ = ["Power"]


def __getattr__(name: str) -> "type[Power]":
    # Loading numba is slow, and importing the package should not be.
    if name == "Power":
        from dialwatch_core.power.model import Power

        return Power
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
