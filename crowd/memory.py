"""Stops glibc from handing a network's activations back to the kernel."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From malloc.h.
KEPT_BYTES = 2**31 - 1


def keep_freed_memory() -> None:
    """By default glibc unmaps a large block when it is freed, so every step or frame faults the same pages in again.

    This holds for the rest of the process. Peak memory stays about the same, since each needs what the last did.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
