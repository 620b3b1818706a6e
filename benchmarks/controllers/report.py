"""The results as a table for the terminal, as Markdown and as JSON."""

import math
from dataclasses import asdict

import msgspec

from benchmarks.controllers.contestants import DRAWBAR, JOB_OPEN, TITLES
from benchmarks.controllers.rows import Row


def amount(value: float, unit: str) -> str:
    if unit == "s" and 0 < value < 0.1:
        value, unit = value * 1000, "ms"
    return f"{_number(value)} {unit}".strip() if unit else f"{value:,.0f}"


def median(row: Row, name: str) -> str:
    value = row.median(name)
    return f"over {row.cutoffs[name]:g} s" if math.isinf(value) else amount(value, row.unit)


def text(rows: list[Row], conditions: dict[str, str]) -> str:
    table = [[cell.replace("`", "") for cell in line] for line in _table(rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
    notes = [f"{row.measure}: {row.note}" for row in rows if row.note]
    facts = [f"{name}: {value}" for name, value in conditions.items()]
    return "\n\n".join("\n".join(part) for part in (lines, notes, facts) if part)


def markdown(rows: list[Row], conditions: dict[str, str]) -> str:
    head, *body = _table(rows)
    lines = [f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body)]
    legend = (
        "Medians, with the least and the most in brackets. The ratio is Drawbar's median over "
        "what the target allows."
    )
    facts = [f"- {name}: {value}" for name, value in conditions.items()]
    return "\n".join([*lines, "", legend, "", *facts, ""])


def json(rows: list[Row], conditions: dict[str, str]) -> bytes:
    """A sample that was cut off is null."""
    judged = [{**asdict(row), "ratio": row.ratio, "met": row.is_met} for row in rows]
    return msgspec.json.format(msgspec.json.encode({"conditions": conditions, "rows": judged}))


def _table(rows: list[Row]) -> list[list[str]]:
    names = [name for name in TITLES if any(name in row.samples for row in rows)]
    table = [["Measure", *(TITLES[name] for name in names), "Target", "Ratio", "Met"]]
    for row in rows:
        ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
        verdict = {True: "yes", False: "NO", None: ""}[row.is_met]
        cells = [_cell(row, name) if name in row.samples else "" for name in names]
        table.append([row.measure, *cells, _target(row), ratio, verdict])
    return table


def _cell(row: Row, name: str) -> str:
    low, high = min(row.samples[name]), max(row.samples[name])
    if low == high:
        return median(row, name)
    factor = 1000 if median(row, name).endswith("ms") else 1
    most = "cut off" if math.isinf(high) else _number(high * factor)
    return f"{median(row, name)} ({_number(low * factor)} to {most})"


def _target(row: Row) -> str:
    if DRAWBAR not in row.samples:
        return ""
    if row.rivals:
        rival = "unthrottled" if row.rivals == (JOB_OPEN,) else "Job controller"
        return f"≤ {rival}" if row.times == 1 else f"≤ {row.times:g} times {rival}"
    if row.limit is None:
        return ""
    return f"≤ {row.limit:g} {row.unit}".strip() if row.limit else "none"


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
