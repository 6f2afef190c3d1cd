"""What the HTML reports share. A page needs no other file, and runs no script."""

from html import escape

_STYLE = """
:root { color-scheme: light dark; --kept: #2b7bba; --dropped: #d9480f; --line: #8884; --soft: #777 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 .4em; font-size: 1.15em }
table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: .35em 1.2em .35em 0 }
tr { border-bottom: 1px solid var(--line) }
td { overflow-wrap: anywhere }
text { font-size: 12px; fill: var(--soft) }
.number { text-align: right; font-variant-numeric: tabular-nums }
.scroll { overflow-x: auto }
.stop { border-left: 4px solid var(--dropped); padding: .6em 1em; background: #d9480f18 }
.note { color: var(--soft) }
.kept { fill: var(--kept); color: var(--kept) }
.dropped { fill: var(--dropped); color: var(--dropped) }
.grid { stroke: var(--line) }
"""


def page(title: str, style: str, body: str) -> str:
    """Returns a whole HTML page. `style` is added to the shared style sheet, and `body` is not escaped."""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title><style>{_STYLE}{style}</style>
<h1>{escape(title)}</h1>{body}
</html>"""
