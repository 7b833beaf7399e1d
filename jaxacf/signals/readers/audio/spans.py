"""Stretches of a file's bytes, and the tags that lie between them."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

ID3V2 = rb"ID3[\2-\4]\0.[\0-\x7f]{4}"
_SEARCH_BYTES = 2**20
_LONGEST_MATCH = 128


class Span(NamedTuple):
    """Some of a file's bytes."""

    path: Path
    start: int
    stop: int
    head: bytes = b""  # read in place of its first bytes


class SpanFile(io.RawIOBase):
    """A span of an open file, as a nameless file of its own."""

    def __init__(self, file: BinaryIO, span: Span) -> None:
        self.file, self.span, self.position = file, span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        origin = (0, self.position, self.span.stop - self.span.start)[whence]
        self.position = max(origin + offset, 0)
        return self.position

    def readinto(self, buffer: Any) -> int:
        start = min(self.span.start + self.position, self.span.stop)
        data = read_at(self.file, start, min(len(buffer), self.span.stop - start))
        head = self.span.head[self.position :][: len(data)]
        buffer[: len(data)] = head + data[len(head) :]
        self.position += len(data)
        return len(data)


def read_at(file: BinaryIO, position: int, size: int) -> bytes:
    """These bytes, or as many of them as there are."""
    file.seek(position)
    return file.read(size)


def find(file: BinaryIO, pattern: re.Pattern[bytes], start: int, stop: int) -> Iterator[int]:
    """Each position in this range at which a short pattern begins."""
    for offset in range(start, stop, _SEARCH_BYTES):
        size = min(_SEARCH_BYTES, stop - offset)
        matches = pattern.finditer(read_at(file, offset, size + _LONGEST_MATCH))
        yield from (offset + match.start() for match in matches if match.start() < size)


def after_tags(file: BinaryIO, position: int) -> int:
    """Step over any ID3 and APE tags, which taggers add to either end of any kind of file."""
    while True:
        head = read_at(file, position, 128)
        if re.match(ID3V2, head, re.DOTALL):
            size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
            position += size + (20 if head[5] & 0x10 else 10)  # The flag announces a footer.
            # Some pad the tag with more zeros than it admits to.
            while (padding := read_at(file, position, 4096)).startswith(bytes(4)):
                position += len(padding) - len(padding.lstrip(b"\0"))
        elif head.startswith(b"APETAGEX"):
            position += 32 + int.from_bytes(head[12:16], "little")
        elif head.startswith(b"TAG") and len(head) == 128:
            position += 128
        else:
            return position
