"""Usage: extract_cpp.py ROOT OUT

Writes the C++ of the manual under ROOT into two files in OUT. readme.cc is the README's program,
with nothing added. snippets.cc has every other block, after context.h. The compiler's errors name
the page and its line.
"""

import json
import sys
from pathlib import Path

from manual import Block, Page, PageError, read_pages


def numbered(page: Page, number: int, lines: list[str]) -> list[str]:
    return [f"#line {number} {json.dumps(str(page.path), ensure_ascii=False)}", *lines]


def is_program(block: Block) -> bool:
    return any(line.startswith("int main(") for line in block.lines)


def snippet(page: Page, block: Block, name: str) -> list[str]:
    """A program goes in a namespace, and anything else in a function that returns a Status."""
    includes: list[str] = []
    body: list[str] = []
    for number, line in enumerate(block.lines, block.first_line):
        is_include = line.lstrip().startswith("#include")
        includes += numbered(page, number, [line]) if is_include else []
        body.append("" if is_include else line)
    body = numbered(page, block.first_line, body)
    if not is_program(block):
        opening = f"namespace manual {{ absl::Status {name}() {{"
        return [*includes, opening, *body, "return absl::OkStatus(); } }"]
    # Only the real main may leave out its return.
    quiet = ["#pragma GCC diagnostic push", '#pragma GCC diagnostic ignored "-Wreturn-type"']
    return [*includes, *quiet, f"namespace {name} {{", *body, "}", "#pragma GCC diagnostic pop"]


def extract(root: Path, out: Path) -> None:
    pages = read_pages(root)
    blocks = [(page, block) for page in pages for block in page.blocks if block.language == "cpp"]
    if not blocks or blocks[0][0] is not pages[0] or not is_program(blocks[0][1]):
        raise PageError(f"{pages[0].path}:1: its first C++ block must be a whole program")
    readme = numbered(pages[0], blocks[0][1].first_line, blocks[0][1].lines)
    snippets = ['#include "context.h"']
    for index, (page, block) in enumerate(blocks[1:]):
        snippets += snippet(page, block, f"Snippet{index}")

    for name, lines in (("readme.cc", readme), ("snippets.cc", snippets)):
        path, text = out / name, "\n".join(lines) + "\n"
        if not path.exists() or path.read_text(encoding="utf-8") != text:  # Spares a rebuild.
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    try:
        extract(Path(sys.argv[1]), Path(sys.argv[2]))
    except PageError as error:
        sys.exit(str(error))
