"""The computing half of dialwatch. It takes arrays and returns arrays, and knows no Kafka and no wall clock.

Start at `engine`. It takes a batch of `calls`, and its kernel in `hot_path` counts each in its line's `windows` and
scores the counts with the `model`. `numbers` prices a call, `intruders` works out the money at risk, and `patterns`
finds fraud that costs nothing. `incidents` turns those into alerts, and `attacks` says which calls were the fraud's.
What the kernel leaves for Python is on its `agenda`, and what the engine hands back is in `output`.

`network` links an engine to `ranges`, which looks across lines. `learning` turns verdicts into new models, with roles
from `power`. `in_progress` follows high-cost calls that have not yet ended. `dossier` and `breakdown` gather what an
analyst is shown of a line, and `jit` compiles the kernels.

Only `Power` is public.
"""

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
