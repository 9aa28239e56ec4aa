"""Simulated company tables with a known truth, and the benchmarks that use them."""

import os

# One thread a process, so that CPU seconds can be compared. NumPy and Polars read these on import.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ.setdefault(name, "1")
