"""Returning freed memory to the system."""

import ctypes


def give_back_memory() -> None:
    """glibc keeps the buffers of a restore or a backlog, some 200 MB, until asked. Only glibc has this call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
