"""Reads the manual's pages: their fenced blocks, and the prose between them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A block must name one of these, so that C++ under another label, or none, cannot go uncompiled.
LANGUAGES = ("cmake", "cpp", "json", "sh", "text", "yaml")


class PageError(Exception):
    pass


@dataclass
class Block:
    language: str
    first_line: int
    lines: list[str] = field(default_factory=list)


@dataclass
class Page:
    path: Path
    prose: str  # With blank lines in place of the blocks, so that line numbers hold.
    blocks: list[Block]

    def place(self, offset: int) -> str:
        line = self.prose.count("\n", 0, offset) + 1
        return f"{self.path}:{line}"


def read_page(path: Path) -> Page:
    prose: list[str] = []
    blocks: list[Block] = []
    fence = ""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if fence:
            if line.strip() == fence:
                fence = ""
            else:
                blocks[-1].lines.append(line)
        elif opening := re.match(r"[\s>]*(`{3,}|~{3,})(.*)", line):
            fence, language = opening[1], opening[2].strip()
            if language not in LANGUAGES:
                raise PageError(f"{path}:{number}: label this block: {', '.join(LANGUAGES)}")
            blocks.append(Block(language, number + 1))
        else:
            prose.append(line)
            continue
        prose.append("")
    if fence:
        raise PageError(f"{path}:{blocks[-1].first_line - 1}: this block is never closed")
    return Page(path, "\n".join(prose), blocks)


def read_pages(root: Path = ROOT) -> list[Page]:
    """The README, and then every page under docs/."""
    return [read_page(path) for path in [root / "README.md", *sorted(root.glob("docs/**/*.md"))]]
