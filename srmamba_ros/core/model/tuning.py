"""Process-wide settings for running the same large computation over and over, beside other work."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def tune_process() -> None:
    """Call before PyTorch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        # OpenMP threads spin for milliseconds after each operation, on cores that the driver and
        # the consumers need. This is still long enough to bridge two operations.
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each sweep's tensors go back to the kernel, and are faulted in page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)
