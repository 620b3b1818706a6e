"""The races as one SVG: a panel of bars for each, to its own scale.

It paints its own background, so it is legible even where a page's theme is not the system's.
"""

import math
from html import escape

from benchmarks.controllers.contestants import DRAWBAR, TITLES
from benchmarks.controllers.report import median
from benchmarks.controllers.rows import Row

_PANEL_WIDTH, _PANEL_HEIGHT, _MARGIN, _LABELS, _LONGEST, _PITCH = 430, 128, 20, 160, 180, 21
_OFF_SCALE = 4  # a bar this many times the next longest is broken, or it would dwarf the others
_STYLE = """
svg { --paper: #ffffff; --ink: #1f2328; --ours: #0969da; --theirs: #9aa4af }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --ours: #4493f8; --theirs: #636e7b }
}
text { font: 12px system-ui, sans-serif; fill: var(--ink) }
.title { font-size: 13px; font-weight: 600 }
.paper { fill: var(--paper) } .ours { fill: var(--ours) } .theirs { fill: var(--theirs) }
"""


def chart(rows: list[Row]) -> str | None:
    """None if no race was run."""
    races = [row for row in rows if row.rivals]
    if not races:
        return None
    width = 2 * (_PANEL_WIDTH + _MARGIN)
    height = math.ceil(len(races) / 2) * _PANEL_HEIGHT + 2 * _MARGIN + 10
    legend = "Medians; shorter is better. Each panel has its own scale, and a broken bar is off it."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">',
        "<title>Drawbar and Kubernetes' Job controller on one API server</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="paper" width="{width}" height="{height}" rx="6"/>',
    ]
    for n, row in enumerate(races):
        x, y = _MARGIN + n % 2 * _PANEL_WIDTH, _MARGIN + n // 2 * _PANEL_HEIGHT
        parts += [f'<g transform="translate({x} {y})">', *_panel(row), "</g>"]
    parts += [f'<text x="{_MARGIN}" y="{height - _MARGIN}">{legend}</text>', "</svg>", ""]
    return "\n".join(parts)


def _panel(row: Row) -> list[str]:
    values = {name: row.median(name) for name in TITLES if name in row.samples}
    finite = sorted(filter(math.isfinite, values.values())) or [1]
    is_outlier = len(finite) > 2 and finite[-1] > _OFF_SCALE * finite[-2]
    full = finite[-2] if is_outlier else finite[-1]
    if max(values.values()) > full:
        full *= 1.25  # so that a broken bar is still the longest
    parts = [f'<text class="title" y="12">{escape(row.measure)}</text>']
    for n, (name, value) in enumerate(values.items()):
        y, length = 24 + n * _PITCH, max(1, round(min(value / full, 1) * _LONGEST))
        colour = "ours" if name == DRAWBAR else "theirs"
        parts += [
            f'<text y="{y + 12}">{TITLES[name]}</text>',
            f'<rect class="{colour}" x="{_LABELS}" y="{y}" width="{length}" height="15"/>',
            f'<text x="{_LABELS + length + 6}" y="{y + 12}">{median(row, name)}</text>',
        ]
        if value > full:
            parts.append(f'<path class="paper" d="M{_LABELS + length - 14} {y}h5l-6 15h-5z"/>')
    return parts
