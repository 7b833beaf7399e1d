"""Some of a file's bytes, which a library can be given as a file of their own."""

import io
import re
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

# ID3v2, ID3v1 and APE tags, described closely enough that sound is not taken for one.
TAG = rb"ID3[\2-\4]\0[\0\x40\x80\x10][\0-\x7f]{4}|TAG[^\1-\x1f]{122}|APETAGEX.{15}[\xa0\xe0]"


class Part(NamedTuple):
    """These ranges of a file, end to end."""

    path: Path
    ranges: list[range]

    @property
    def size(self) -> int:
        return sum(map(len, self.ranges))

    def cut(self, start: int, stop: int) -> "Part":
        """Some of a part that has one range."""
        return Part(self.path, [self.ranges[0][start:stop]])

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_PartFile(self))

    def read(self, start: int, size: int) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(size)

    def find(self, pattern: bytes, start: int = 0) -> Iterator[int]:
        """Each position from here on at which a short pattern begins."""
        for offset in range(start, self.size, 2**18):
            matches = re.finditer(pattern, self.read(offset, 2**18 + 128), re.DOTALL)
            yield from (offset + match.start() for match in matches if match.start() < 2**18)


class _PartFile(io.FileIO):
    def __init__(self, part: Part) -> None:
        super().__init__(part.path)
        self.name = ""  # so that only its contents decide its format
        self.ranges, self.position = part.ranges, 0
        self.starts = [0, *accumulate(map(len, part.ranges))]

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max((0, self.position, self.starts[-1])[whence] + offset, 0)
        return self.position

    def tell(self) -> int:
        return self.position

    def readinto(self, buffer: Any) -> int:
        index = min(bisect(self.starts, self.position), len(self.ranges)) - 1
        wanted = self.ranges[index][self.position - self.starts[index] :]
        super().seek(wanted.start)
        self.position += (count := super().readinto(buffer[: len(wanted)]) or 0)
        return count


def tag_size(head: bytes) -> int:
    """The size of the tag that begins with these bytes, if one does."""
    if not re.match(TAG, head, re.DOTALL):
        return 0
    if head.startswith(b"ID3"):
        size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        return size + (20 if head[5] & 0x10 else 10)  # The flag announces a footer.
    return 128 if head.startswith(b"TAG") else 32 + int.from_bytes(head[12:16], "little")
