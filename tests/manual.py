"""What the manual's pages tell users to type."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(pages=PAGES):
    """The arguments of each wattcast command in the pages' shell blocks."""
    lines = "".join(blocks("sh", pages)).replace("\\\n", " ").splitlines()
    found = [re.match(r"\s*(?:\w+=\S+ +)*(?:\S*/)?wattcast (.*)", line) for line in lines]
    return [shlex.split(own[1], comments=True) for own in found if own]
