"""Draws speed.py's figures: a panel of bars for each measure."""

WIDTH, LABEL, BAR, LINE = 440, 140, 230, 22
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title, .ours { font-weight: 600 }
.page { fill: #fff } .bar { fill: #afb8c1 } .bar.ours { fill: #0b7285 } .bar.floor { fill: #e1e5e9 }
@media (prefers-color-scheme: dark) {
text { fill: #e6edf3 } .page { fill: #0d1117 }
.bar { fill: #6e7681 } .bar.ours { fill: #3bc9db } .bar.floor { fill: #30363d }
}
"""


def chart(panels, shown):
    height = LINE * (max(map(len, panels.values())) + 2)
    size = f'width="{2 * WIDTH}" height="{height * -(-len(panels) // 2) + 8}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">', f"<style>{STYLE}</style>"]
    parts.append(f'<rect class="page" {size}/>')
    for place, (title, values) in enumerate(panels.items()):
        left, top = 16 + WIDTH * (place % 2), 28 + height * (place // 2)
        parts.append(f'<text class="title" x="{left}" y="{top}">{title}</text>')
        for line, (name, value) in enumerate(values.items(), 1):
            y, length = top + LINE * line, max(1, round(BAR * value / max(values.values())))
            kind = {"Rondel": "ours", "Floor": "floor"}.get(name, "peer")
            parts += [
                f'<text class="{kind}" x="{left}" y="{y}">{name}</text>',
                f'<rect class="bar {kind}" x="{left + LABEL}" y="{y - 12}" width="{length}" height="15"/>',
                f'<text class="{kind}" x="{left + LABEL + length + 6}" y="{y}">{shown(value)}</text>',
            ]
    return "\n".join([*parts, "</svg>", ""])
