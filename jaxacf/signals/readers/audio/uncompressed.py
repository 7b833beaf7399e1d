"""Where the samples lie in WAV and its relatives, whose headers often misstate their size."""

import re
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

from jaxacf.signals.readers.audio import decoders, mpeg
from jaxacf.signals.readers.audio.recordings import CUT_SHORT, Recording
from jaxacf.signals.readers.audio.spans import ID3V2, Span, after_tags, find, read_at

# A program that writes to a pipe cannot know the size, and puts zero or about one of these.
_UNKNOWN_SIZES = (0x7F000000, 0x7FFF0000, 2**31, 2**32, 2**63, 2**64)
_SLOPPY_BYTES = 8  # Some programs count a chunk's own header in its size.
_MOST_PADDING = 4096
_LONGEST_TRAILER = 2**24
_TRAILERS = re.compile(
    rb"LIST|list|id3 |ID3 |cue |smpl|bext|iXML|JUNK|MARK|ANNO|COMT|NAME|info|APETAGEX|TAG|" + ID3V2,
    re.DOTALL,
)
_STALE = "it holds more than its header says; convert it to PCM WAV"


class Layout(NamedTuple):
    """How a format begins, and how it stores its chunks."""

    mark: bytes  # a pattern
    order: Literal["little", "big"]
    first_chunk: int = 12
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    size_counts_header: bool = False


_AU = Layout(rb"\.snd\0\0", "big"), Layout(rb"dns\...\0\0", "little")
_NIST = Layout(rb"NIST_1A\n +\d+\n", "little")
_CAF = Layout(rb"caff\0\x01\0\0desc", "big", 8, 4, 8, 1)
_RF64 = Layout(rb"RF64....WAVEds64", "little")
_LAYOUTS = (
    Layout(rb"RIFF....WAVE", "little"),
    Layout(rb"RIFX....WAVE", "big"),
    Layout(rb"FORM....(?:AIF[FC]|8SVX|16SV)", "big"),
    Layout(rb"riff\x2e\x91\xcf\x11", "little", 40, 16, 8, 8, True),  # Wave64
    _RF64,
    _CAF,
    _NIST,
    *_AU,
)


def layout_of(head: bytes) -> Layout | None:
    """The layout of a file that begins so, if it is one of these formats."""
    return next((each for each in _LAYOUTS if re.match(each.mark, head, re.DOTALL)), None)


def recordings(file: BinaryIO, span: Span, layout: Layout) -> Iterator[Recording]:
    """The sound that follows each header. Joined files have several, and so do some piped ones."""
    size = None
    while span.start < span.stop:
        if not (stated := _stated_sound(file, span, layout)):
            yield from decoders.decoded(span)
            return
        if size == 0 and stated[0] == span.stop:
            return  # SoX ends a pipe with the header that it could not go back to write.
        start, size = stated
        stop, following = _sound_end(file, span._replace(start=start), size, layout)
        cut_short = start + size > stop + _SLOPPY_BYTES and not _is_unknown(size)
        if stop > start:
            whole, sound = span._replace(stop=following), Span(span.path, start, stop)
            yield from _recording(file, whole, sound, size, layout)
        if cut_short:
            raise ValueError(CUT_SHORT)
        span = span._replace(start=following)


def _recording(
    file: BinaryIO, whole: Span, sound: Span, stated_size: int, layout: Layout
) -> Iterator[Recording]:
    header = decoders.header(whole)
    if header and header.subtype in decoders.SAMPLE_BYTES:
        endian = layout.order.upper() if header.endian == "FILE" else header.endian
        raw = decoders.raw_recording(sound, header, endian)
        # A span is read through Python, which is slower, so the header is used where it is right.
        agree = raw.samples == header.frames
        yield decoders.sound_recording(whole, header, raw.samples) if agree else raw
    elif header and header.subtype.startswith("MPEG"):
        yield from mpeg.recordings(file, sound)
    else:
        yield from decoders.decoded(whole)
        if sound.stop - sound.start > stated_size:
            raise ValueError(_STALE)


def _stated_sound(file: BinaryIO, span: Span, layout: Layout) -> tuple[int, int] | None:
    """Where the samples start, and the size that the header gives them."""

    def number(position: int, size: int) -> int:
        return int.from_bytes(read_at(file, position, size), layout.order)

    if layout in _AU:
        return span.start + max(number(span.start + 4, 4), 24), number(span.start + 8, 4)
    if layout is _NIST:
        return _stated_nist_sound(file, span)
    position = span.start + layout.first_chunk
    while position < span.stop:
        name, start, size = _chunk(file, position, layout)
        if name in (b"data", b"SSND", b"BODY"):
            preamble = 8 + number(start, 4) if name == b"SSND" else 4 * (layout is _CAF)
            size = number(span.start + 28, 8) if layout is _RF64 else size
            return start + preamble, max(size - preamble, 0)
        if not any(name):
            break
        position = start + size + -size % layout.alignment
    return None


def _stated_nist_sound(file: BinaryIO, span: Span) -> tuple[int, int] | None:
    text = read_at(file, span.start, 1024)
    fields = dict(re.findall(rb"(\w+) -\w+ (\d+)\n", text))
    size = 1
    for name in (b"sample_count", b"channel_count", b"sample_n_bytes"):
        size *= int(fields.get(name, 0))
    compressed = b"embedded-" in text
    return None if compressed else (span.start + max(int(text.split()[1]), 16), size)


def _sound_end(file: BinaryIO, span: Span, size: int, layout: Layout) -> tuple[int, int]:
    """Where the samples that start this span stop, and where the next header or the end is."""
    stop = span.start + size
    if stop <= span.stop:
        for start in (stop + -size % layout.alignment, stop):  # Not every program pads.
            if following := _after_trailer(file, span._replace(start=start), layout):
                return stop, following
        if size and _TRAILERS.match(read_at(file, stop + size % 2, 10)):
            return stop, span.stop  # a trailer, though a damaged one
    headers = find(file, re.compile(layout.mark, re.DOTALL), span.start, span.stop)
    following = next(headers, span.stop)
    for start in find(file, _TRAILERS, max(span.start, following - _LONGEST_TRAILER), following):
        if _after_trailer(file, span._replace(start=start), layout, exactly=True) == following:
            return start, following
    return following, following


def _after_trailer(file: BinaryIO, span: Span, layout: Layout, exactly: bool = False) -> int | None:
    """The next header or the end, if only chunks, tags and padding lie before it."""
    position = span.start
    while (position := after_tags(file, position)) < span.stop:
        head = read_at(file, position, _MOST_PADDING)
        if re.match(layout.mark, head, re.DOTALL):
            return position
        if len(head) < _SLOPPY_BYTES or (len(head) < _MOST_PADDING and not any(head)):
            return None if exactly else span.stop
        name, start, size = _chunk(file, position, layout)
        if not re.fullmatch(rb"[ -~]{4}", name) or start + size > span.stop:
            return None
        position = start + size + -size % layout.alignment
    return span.stop if position < span.stop + layout.alignment else None


def _chunk(file: BinaryIO, position: int, layout: Layout) -> tuple[bytes, int, int]:
    """A chunk's name, and the start and size of its contents."""
    header_bytes = layout.name_bytes + layout.size_bytes
    header = read_at(file, position, header_bytes)
    size = int.from_bytes(header[layout.name_bytes :], layout.order)
    return (
        header[:4],
        position + header_bytes,
        max(size - header_bytes * layout.size_counts_header, 0),
    )


def _is_unknown(size: int) -> bool:
    # The size may have been rounded to whole blocks of samples.
    return any(abs(size - unknown) < 2**14 for unknown in _UNKNOWN_SIZES)
