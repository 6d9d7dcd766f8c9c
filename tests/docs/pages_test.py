"""Checks the manual against the tree and the command, and that each of those checks can fail."""

import functools
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from extract_cpp import extract
from manual import ROOT, PageError, read_page, read_pages

FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
SPAN = re.compile(r"`([^`]+)`")
PROGRAM = "```cpp\nint main() {}\n```\n"


class WithScratchManual(unittest.TestCase):
    maxDiff = None

    def manual(self, readme, page=""):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        root = Path(folder.name).resolve()
        (root / "docs").mkdir()
        (root / "README.md").write_text(readme)
        (root / "docs/new.md").write_text(page)
        return root

    def assert_faults(self, faults, expected):
        self.assertEqual([re.sub(r"^[^:]*/", "", fault) for fault in faults], expected)


class Extraction(WithScratchManual):
    def compile(self, page):
        root = self.manual(PROGRAM, page)
        (root / "context.h").write_text("namespace absl { struct Status {}; Status OkStatus(); }")
        extract(root, root)
        command = [os.environ["CXX"], "-fsyntax-only", "-Wall", "-Werror", root / "snippets.cc"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def test_a_fault_in_a_new_page_is_reported_at_its_line(self):
        page = PROGRAM + "\n- Text.\n  ```cpp\n  #include <cstdio>\n\n  std::%s;\n  ```\n"
        good, bad = self.compile(page % 'puts("")'), self.compile(page % "renamed()")
        self.assertEqual(good.returncode, 0, good.stderr)
        self.assertNotEqual(bad.returncode, 0)
        self.assertRegex(bad.stderr, r"docs/new\.md:9:\d+: .*renamed")

    def test_no_block_escapes_by_its_fence(self):
        for page in ("```c++\nf();\n```", "```\nf();\n```", "~~~cc\nf();\n~~~", "```cpp\nf();"):
            with self.subTest(page), self.assertRaisesRegex(PageError, r"new\.md:1: "):
                self.compile(page)

    def test_the_readme_must_show_a_program(self):
        root = self.manual("```cpp\nf();\n```", PROGRAM)
        with self.assertRaisesRegex(PageError, "whole program"):
            extract(root, root)


def anchors(path):
    titles = re.findall(r"^#+ (.*)", read_page(path).prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def link_faults(root):
    pages = read_pages(root)
    listed = {pages[0].path}
    for page in pages:
        for link in re.finditer(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.prose):
            target = (page.path.parent / link[1]).resolve() if link[1] else page.path
            if not target.exists():
                yield f"{page.place(link.start())}: no file {link[1]}"
            elif link[2] and link[2] not in anchors(target):
                yield f"{page.place(link.start())}: no heading #{link[2]}"
            if page is pages[0]:
                listed.add(target)
        for path in re.finditer(r"`((?:bench|examples|scripts|src|tests)/[\w./-]*)", page.prose):
            if not (root / path[1]).exists():
                yield f"{page.place(path.start())}: no file {path[1]}"
    for page in pages:
        if page.path not in listed:
            yield f"{page.path}: the README does not link to it"


class Links(WithScratchManual):
    def test_every_link_resolves(self):
        self.assertEqual(list(link_faults(ROOT)), [])

    def test_broken_links_are_found(self):
        page = "# A `B`, c\n[a](#a-b-c) [a](../README.md#top) [a](https://example.org/x#y)\n"
        root = self.manual("# Top\n[a](docs/old.md)", page + "[a](../README.md#end)\n`src/x.h`")
        expected = [
            "README.md:2: no file docs/old.md",
            "new.md:3: no heading #end",
            "new.md:4: no file src/x.h",
            "new.md: the README does not link to it",
        ]
        self.assert_faults(link_faults(root), expected)


@functools.cache
def muster(*words):
    command = [os.environ["MUSTER_CLI_PATH"], *words]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stdout + result.stderr


def subcommands():
    return re.findall(r"^  ([a-z]+)  ", muster("--help"), re.MULTILINE)


def flags_in_help(*names):
    helps = [muster("--help"), *(muster(name, "--help") for name in names)]
    options = "\n".join(re.findall(r"^(?:Usage:| +muster| +-).*", "\n".join(helps), re.MULTILINE))
    return set(FLAG.findall(options))


def launcher_knows(flag):
    """torchrun's and Paddle's flags are not in the help. `run` takes or refuses each by name."""
    return "unknown option" not in muster("run", "--dry-run", flag)


def code_of(page):
    """Each span of code and each line of a script, with its place."""
    for span in SPAN.finditer(page.prose):
        yield page.place(span.start()), " ".join(span[1].split())
    for block in page.blocks:
        start, text = block.first_line, ""
        for number, line in enumerate(block.lines if block.language in ("sh", "yaml") else []):
            text += line.removesuffix("\\")
            if not line.endswith("\\"):
                yield f"{page.path}:{start}", text.split(" #")[0]
                start, text = block.first_line + number + 1, ""


def flag_faults(root):
    """A flag is muster's after `muster COMMAND` or `COMMAND`, and where it stands alone."""
    names = subcommands()
    command = re.compile(rf"(?:^|\bmuster,? )({'|'.join(names)})\b(.*?)(?: -- |[&;]| \| [a-z]|$)")
    scripts = "\n".join(path.read_text() for path in ROOT.glob("scripts/*") if path.is_file())
    of_scripts = set(FLAG.findall("\n".join(re.findall(r"^# Usage: .*", scripts, re.MULTILINE))))
    for page in read_pages(root):
        for place, code in code_of(page):
            for name, rest in command.findall(code):
                for flag in FLAG.findall(rest):
                    if not (flag in flags_in_help(name) or name == "run" and launcher_knows(flag)):
                        yield f"{place}: muster {name} has no {flag}"
            for flag in FLAG.findall(code) if code.startswith(("--", "muster --")) else []:
                if flag not in flags_in_help(*names) | of_scripts and not launcher_knows(flag):
                    yield f"{place}: muster has no {flag}"


class Flags(WithScratchManual):
    def test_every_flag_in_the_manual_exists(self):
        self.assertEqual(list(flag_faults(ROOT)), [], "write another program's flag after its name")

    def test_every_command_and_flag_is_in_the_manual(self):
        code = "\n".join(code for page in read_pages() for _, code in code_of(page))
        names = subcommands()
        self.assertIn("sync", names)
        self.assertEqual([name for name in names if f"\n{name} " not in code], [])
        self.assertEqual(flags_in_help(*names) - set(FLAG.findall(code)), set())

    def test_wrong_flags_are_found(self):
        spans = "`--ttl D`, `--rdzv_id`, `srun --no-kill`, `--tll`\n`get KEY [--wait N]`\n"
        script = "```sh\nmuster run --gpus 0 \\\n  --nodes 2 -- train --lr 1\n```"
        expected = [
            "README.md:1: muster has no --tll",
            "README.md:2: muster get has no --wait",
            "README.md:4: muster run has no --nodes",
        ]
        self.assert_faults(flag_faults(self.manual(spans + script)), expected)


class Messages(unittest.TestCase):
    def test_every_message_to_look_up_is_in_the_source(self):
        source = "".join(path.read_text() for path in ROOT.glob("src/**/*.cc"))
        source = re.sub(r'"\s+"', "", source)
        page = read_page(ROOT / "docs/troubleshooting.md").prose
        messages = SPAN.findall("\n".join(re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE)))
        self.assertIn("no store is named", messages)
        self.assertEqual([message for message in messages if message not in source], [])


if __name__ == "__main__":
    unittest.main()
