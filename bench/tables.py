"""Read and write the Markdown tables between `<!-- table:NAME -->` and `<!-- /table -->` in the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def format_markdown_table(rows):
    """Format `rows`, dicts from column name to text, without the columns that are empty in every row."""
    column_names = [name for name in rows[0] if any(row.get(name) for row in rows)]
    lines = [column_names, ["---"] * len(column_names), *([row.get(name, "") for name in column_names] for row in rows)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _find_table(name):
    """Return the page that holds the named table, and the match of the table's text."""
    pattern = re.compile(rf"(?<=<!-- table:{name} -->\n).*?(?=<!-- /table -->)", re.DOTALL)
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        if match := pattern.search(page.read_text("utf-8")):
            return page, match
    raise LookupError(f"no page contains <!-- table:{name} -->")


def read_table(name):
    lines = _find_table(name)[1][0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def write_table(name, rows):
    page, match = _find_table(name)
    page.write_text(match.string[: match.start()] + format_markdown_table(rows) + match.string[match.end() :], "utf-8")
