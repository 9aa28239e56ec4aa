"""How large an input may be. Each limit is checked before the memory is taken."""

MAX_BYTES = 4 * 2**30
"""Of a text file or an NPZ file's arrays, unpacked."""
MAX_UNPACKED, MAX_RATIO = 2**28, 200
"""A compressed file may unpack to so many bytes, or to so many times its own size."""
MAX_ROWS = 50_000_000
MAX_CELLS = 400_000_000
"""Rows times the columns in use."""
MAX_LINE = 2**20
MAX_COLUMNS = 10_000
MAX_PARTS = 1000
"""The columns that make up one state or action."""


def check_bytes(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{name} holds more than the limit of {MAX_BYTES / 2**30:g} GiB, unpacked")


def check_unpacked(name: str, size: int, stored: int, remedy: str) -> None:
    """Refuse a small file that would fill much memory, since its size gives no warning of that."""
    check_bytes(name, size)
    if size > max(MAX_UNPACKED, MAX_RATIO * stored):
        raise ValueError(
            f"{name} takes {stored / 2**20:.1f} MiB, but unpacks to more than the limit of "
            f"{MAX_RATIO} times that. If it is meant to be so large, {remedy}"
        )


def check_rows(name: str, rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{name} has more than the limit of {MAX_ROWS:,} rows")
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{name} has {rows:,} rows of {columns:,} values, more than the limit of "
            f"{MAX_CELLS:,} values"
        )


def check_parts(name: str, parts: int) -> None:
    if parts > MAX_PARTS:
        raise ValueError(f"{name} has {parts:,} values a row, more than the limit of {MAX_PARTS:,}")
