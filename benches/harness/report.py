"""Markdown tables."""

from collections.abc import Sequence

from .compare import Figures

MIB = 1 << 20


class Table:
    def __init__(self, *headings: str) -> None:
        self.rows: list[Sequence[str]] = [headings]

    def add(self, *cells: str) -> None:
        self.rows.append(cells)

    def __str__(self) -> str:
        columns = [column for column in zip(*self.rows, strict=True) if any(column[1:])]
        widths = [max(map(len, column)) for column in columns]
        headings, *body = zip(*columns, strict=True)
        rows = [headings, ["-" * width for width in widths], *body]
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


class Comparison(Table):
    def __init__(self) -> None:
        super().__init__("", "CPU/call", "Ratio", "p99", "Calls/s", "MiB idle", "peak", "Target")

    def row(self, label: str, figures: Figures, base: Figures, *targets: str) -> None:
        self.add(
            label,
            duration(figures.cpu_per_call),
            "" if figures is base else f"{figures.cpu_per_call / base.cpu_per_call:.2f}×",
            duration(figures.p99_seconds),
            f"{figures.calls_per_second:,.0f}",
            f"{figures.idle_bytes / MIB:.1f}",
            f"{figures.peak_bytes / MIB:.1f}",
            "; ".join(targets),
        )

    def pair(self, label: str, plain: Figures, gateway: Figures, *targets: str) -> None:
        self.row(f"{label}: nginx", plain, plain)
        self.row(f"{label}: mcpgate", gateway, plain, *targets)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def at_most(factor: float, what: str, figure: float, base: float) -> str:
    return target(f"{what} ≤ {factor:g}×", figure <= factor * base)


def target(text: str, is_met: bool) -> str:
    return f"{text} {'met' if is_met else '**missed**'}"
