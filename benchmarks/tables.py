"""Markdown tables that also read well on a terminal."""

import statistics
from collections.abc import Sequence


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Short rows are padded. The first column is aligned left, and the others right."""
    lines = [[*row, *[""] * (len(header) - len(row))] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n{title}\n")
    for name, *cells in lines:
        padded = [name.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))]
        print(f"| {' | '.join(padded)} |", flush=True)


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.{2 if seconds < 1e-5 else 1}f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 0.2 else f"{seconds:.2f} s"


def megabytes(size: int) -> str:
    return f"{size / 1e6:.0f} MB"


def ratio(value: float) -> str:
    return f"{value:.2f}×"


def mean_ratio(values: Sequence[float]) -> str:
    return ratio(statistics.geometric_mean(values)) if values else ""
