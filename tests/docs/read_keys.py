"""Decodes the keys of jobs and receipts with no knowledge but the tables of docs/formats.md.

Each line of stdin is a key and a value in hex. It fails unless the page accounts for every key and
every byte, and every key on the page occurs.
"""

import binascii
import ctypes
import re
import sys

from manual import ROOT, read_page

NAME = "(?:[A-Za-z0-9._-]|%[0-9A-F]{2})+"
DECIMAL = "(?:0|[1-9][0-9]*)"
PLACEHOLDERS = {
    "job": NAME,
    "name": NAME,
    "generation": "[0-9]{19}",
    "run": "[0-9]{19}",
    "slot": "[0-9]{2}",
    "rank": DECIMAL,
    "kind": "[a-z-]+",
    "use": DECIMAL,
    "counter": DECIMAL,
    "lease": "[1-9a-f][0-9a-f]*",
    "key": ".*",
}


class Fields:
    """Has a method for each of the page's types."""

    def __init__(self, data):
        self.rest = data

    def take(self, size):
        assert size <= len(self.rest), "the page has more fields than the record"
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self):
        byte = self.take(1)[0]
        return byte if byte < 0x80 else byte - 0x80 + (self.number() << 7)

    def signed(self):
        return int.from_bytes(self.number().to_bytes(4, "little"), "little", signed=True)

    def text(self):
        return self.take(self.number()).decode("latin-1")

    def texts(self):
        return [self.text() for _ in range(self.number())]

    def message(self):
        return self.take(self.number()).hex()

    def optional(self):
        return self.message() if self.number() else None

    def revisions(self):
        count, lowest, width = self.number(), self.number(), self.number()
        bits = int.from_bytes(self.take((count * width + 7) // 8), "little")
        return [lowest + (bits >> i * width) % 2**width for i in range(count)]

    def refusals(self):
        return [(self.number(), self.text(), self.revisions()) for _ in range(self.number())]


def section(heading):
    """The rest of a heading, and the first two cells of each row of the table under it."""
    page = read_page(ROOT / "docs/formats.md").prose
    found = re.search(rf"(?ms)^#+ {heading}(.*?)\n.*?\n\|---[^\n]*\n(.*?)\n\n", page)
    assert found, f"the page has no table under {heading}"
    rows = [row.split("|")[1:3] for row in found[2].splitlines()]
    return found[1], [[cell.strip(" `") for cell in row] for row in rows]


def decode(record, letter):
    checksum = binascii.crc32(record[:-4]).to_bytes(4, "little")
    assert checksum == record[-4:], "its checksum differs"
    title, rows = section(f"`{letter}`")
    version = b"\x02" if "compressed" in title else b"\x01"
    assert record[:4] == b"mu" + version + letter.encode(), "its header differs"
    fields = Fields(record[4:-4])
    if "compressed" in title:
        size, packed = fields.number(), fields.take(fields.number())
        plain = ctypes.create_string_buffer(size)
        filled = ctypes.CDLL("libzstd.so.1").ZSTD_decompress(
            plain, ctypes.c_size_t(size), packed, ctypes.c_size_t(len(packed))
        )
        assert filled == size and not fields.rest, "its compression differs"
        fields = Fields(plain.raw)
    names = [(name, kind) for names, kind in rows for name in names.split(", ")]
    shown = ", ".join(f"{name}={getattr(fields, kind)()!r}" for name, kind in names)
    assert not fields.rest, "the record has more fields than the page"
    return shown


def pattern_of(key):
    return re.sub(r"<(\w+)>", lambda placeholder: PLACEHOLDERS[placeholder[1]], key)


def main():
    kinds = {f"/muster/v1/jobs/<job>/{key}": kind for key, kind in section("Jobs")[1]}
    kinds |= {key: "Bytes" for key, _ in section("Receipts")[1]}
    unseen = set(kinds)
    for line in sys.stdin:
        name, value = (bytes.fromhex(part) for part in line.split(" "))
        key = "/" + name.decode()
        print(key, end=" ")
        entries = [entry for entry in kinds if re.fullmatch(pattern_of(entry), key)]
        assert len(entries) == 1, "the page does not list this key"
        unseen -= set(entries)
        kind = kinds[entries[0]]
        assert kind != "Empty" or not value, "the page says that it is empty"
        print(value if kind in ("Empty", "Bytes") else decode(value, kind))
    assert not unseen, f"the page lists keys that were not written: {unseen}"


if __name__ == "__main__":
    main()
