"""Keeping freed memory from piling up. Only glibc has these calls, and only glibc needs them."""

import ctypes

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8
_HEAPS = 2


def share_heaps() -> None:
    """glibc gives threads up to eight heaps a core, and each grows to the most that it has ever held."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_ARENA_MAX, _HEAPS)


def give_back_memory() -> None:
    """glibc keeps the buffers of a restore, a backlog or a snapshot until it is asked."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
