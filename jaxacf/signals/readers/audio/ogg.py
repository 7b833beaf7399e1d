"""The recordings that are chained in an Ogg file (RFC 3533)."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from jaxacf.signals.readers.audio.decoders import decoded
from jaxacf.signals.readers.audio.recordings import CUT_SHORT, DAMAGED, Recording
from jaxacf.signals.readers.audio.spans import Span, after_tags, find, read_at

PAGE_MARK = b"OggS\0"
_HEADER = struct.Struct("<5xB8xII4sB")  # flags, stream, page number, checksum, segments
_FIRST_PAGE, _LAST_PAGE = 2, 4
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def recordings(file: BinaryIO, span: Span) -> Iterator[Recording]:
    """Each link of the chain, as far as the first page that is damaged or missing."""
    start, position, opening = span.start, span.start, True
    due: dict[int, int] = {}  # the number of each unfinished stream's next page
    while page := _page(file, position):
        flags, stream, number, _, _ = _HEADER.unpack_from(page)
        # A link's streams all begin before any of them goes on.
        first = flags & _FIRST_PAGE
        in_order = (opening or not due) if first else number == due.get(stream)
        if not in_order:
            break
        due[stream], opening = number + 1, first
        position += len(page)
        if flags & _LAST_PAGE:
            del due[stream]
        if not due:
            yield from decoded(Span(span.path, start, position))
            start = position = after_tags(file, position)
    later = list(islice(find(file, re.compile(PAGE_MARK), position, span.stop), 2))
    if due:
        with suppress(ValueError):  # The pages show the cause better than a decoder can.
            yield from decoded(Span(span.path, start, position))
    if due or later:
        raise ValueError(DAMAGED if page or len(later) > 1 else CUT_SHORT)


def _page(file: BinaryIO, position: int) -> bytes:
    """Empty unless a whole page with the right checksum is there."""
    header = read_at(file, position, _HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(PAGE_MARK):
        return b""
    *_, checksum, segments = _HEADER.unpack(header)
    sizes = file.read(segments)
    page = header + sizes + file.read(sum(sizes))
    # Ogg's checksum is zlib's with the bits in the other order, and without its two inversions.
    blanked = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    found = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return page if found.to_bytes(4, "big").translate(_REVERSED_BITS) == checksum else b""
