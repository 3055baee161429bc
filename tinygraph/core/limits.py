"""Refusing, before any work is done, what can't fit in memory."""

from __future__ import annotations

import os


def memory_limit() -> int:
    """This computer's memory in bytes; 64 GiB on Windows, which has no `sysconf`."""
    if not hasattr(os, "sysconf"):
        return 64 * 2**30
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class TooLargeError(MemoryError, ValueError):
    """A size that was asked for can't fit in this computer's memory."""


def check_fits_in_memory(what: str, size: int, advice: str = "") -> None:
    """Raise TooLargeError if `size` bytes are more than this computer has."""
    if size > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} needs {size / 2**30:,.0f} GiB of memory, "
            f"but this computer has {limit / 2**30:,.0f} GiB. {advice}".strip()
        )
