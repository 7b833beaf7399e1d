"""The recordings in an MP3 or MP2 file, which is a row of frames with no overall header."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import BinaryIO, NamedTuple

from jaxacf.signals.readers.audio.recordings import CUT_SHORT, DAMAGED, Recording, between
from jaxacf.signals.readers.audio.spans import Span, after_tags, find, read_at
from jaxacf.signals.sources import Chunks

_HEADER = re.compile(rb"\xff(?=[\xe2-\xe7\xf2-\xf7\xfa-\xff][\x10-\xef])")
_KILOBITS = {  # by whether it is MPEG-1, and the layer
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_LONGEST_FRAME = 1729  # in bytes
_DECODER_DELAY = 529  # in samples
_WARM_UP_FRAMES = 300  # A frame draws on up to 255 before it, so after these a decoder is exact.


class _Format(NamedTuple):
    samples: int  # in a frame
    channels: int
    rate: int


class _Frame(NamedTuple):
    start: int
    data: bytes
    format: _Format

    @property
    def stop(self) -> int:
        return self.start + len(self.data)


class _Summary(NamedTuple):
    """What the silent frame at the start of a recording says of it."""

    frames: int = 0
    size: int = 0
    delay: int = 0
    padding: int = 0


def first_frame(file: BinaryIO, span: Span) -> int | None:
    """Where the frames begin, if it is MPEG audio. A captured stream may begin inside one."""
    named = span.path.suffix.lower() in (".mp2", ".mp3")
    if named and _HEADER.match(read_at(file, span.start, 3)) and any(_frames(file, span)):
        return span.start
    return _next_run(file, span, _LONGEST_FRAME if named else 1)


def recordings(file: BinaryIO, span: Span) -> Iterator[Recording]:
    """Each of the files that were joined to make this one, as far as the first fault."""
    while opening := list(islice(_frames(file, span), 2)):
        summary = _summary(opening[0])
        stated = summary or _Summary()
        start = opening[0].stop if summary else opening[0].start
        format = opening[-1 if summary else 0].format
        count, stop = _extent(file, span._replace(start=start), format, stated.frames)
        # Encoders differ on whether the summary counts itself, so the size is asked too.
        short = count < stated.frames and stop - opening[0].start != stated.size
        rest = span._replace(start=after_tags(file, stop))
        following = _next_run(file, rest, rest.stop - rest.start)
        span = rest._replace(start=following or rest.start)
        # Unknown bytes are harmless only between a complete recording and the start of another.
        if span != rest and (short or not summary or not _summary(next(_frames(file, span)))):
            fault, count = DAMAGED, count - 1  # The damage may begin inside the last frame.
        elif short or (following is None and _is_partial_frame(file, rest)):
            fault = CUT_SHORT
        else:
            fault = ""
        end = count * format.samples - (0 if short or count > stated.frames else stated.padding)
        blocks = partial(_blocks, Span(span.path, start, stop), format, stated.delay, end)
        yield Recording(max(end - stated.delay, 0), format.channels, format.rate, blocks)
        if fault:
            raise ValueError(fault)


def _extent(file: BinaryIO, span: Span, format: _Format, stated: int) -> tuple[int, int]:
    """The count of frames before another recording begins or they break off, and their end."""
    count, stop = 0, span.start
    for frame in _frames(file, span):
        seam = count > 0 and (count == stated or (count > stated and frame.start > stop))
        if frame.format != format or _summary(frame) or (seam and _stands_alone(frame)):
            break
        count, stop = count + 1, frame.stop
    return count, stop


def _blocks(span: Span, format: _Format, delay: int, end: int, size: int, start: int) -> Chunks:
    from jaxacf.signals.readers.audio.ffmpeg import mpeg_blocks

    passed = max((delay + start) // format.samples - _WARM_UP_FRAMES, 0)
    offset = passed * format.samples
    with span.path.open("rb") as file:
        frames = (frame.data for frame in islice(_frames(file, span), passed, None))
        yield from between(mpeg_blocks(frames), delay + start - offset, end - offset)


def _frames(file: BinaryIO, span: Span) -> Iterator[_Frame]:
    """The whole frames that follow one another with nothing but tags between them."""
    position = span.start
    while position < span.stop:
        if described := _describe(read_at(file, position, 4)):
            size, format = described
            if position + size > span.stop:
                return
            yield _Frame(position, read_at(file, position, size), format)
            position += size
        elif position == (position := after_tags(file, position)):
            return


def _next_run(file: BinaryIO, span: Span, reach: int) -> int | None:
    """Where several like frames first come in a row, as other bytes hardly ever seem to."""
    for start in find(file, _HEADER, span.start, span.start + reach):
        run = list(islice(_frames(file, span._replace(start=start)), 4))
        if len({frame.format for frame in run}) == 1 and (
            len(run) == 4 or after_tags(file, run[-1].stop) == span.stop
        ):
            return start
    return None


def _is_partial_frame(file: BinaryIO, span: Span) -> bool:
    return span.start < span.stop and read_at(file, span.start, 1) == b"\xff"


@lru_cache(256)
def _describe(header: bytes) -> tuple[int, _Format] | None:
    """The size and format of the frame that has this header."""
    if len(header) < 4 or not _HEADER.match(header) or (rate_index := header[2] >> 2 & 3) == 3:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    rate = (44_100, 48_000, 32_000)[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    samples = (384, 1152, 1152 if version == 3 else 576)[layer - 1]
    bit_rate = 1000 * _KILOBITS[version == 3, layer][(header[2] >> 4) - 1]
    slot = 4 if layer == 1 else 1
    size = (samples * bit_rate // (8 * slot * rate) + (header[2] >> 1 & 1)) * slot
    return size, _Format(samples, 1 if header[3] >> 6 == 3 else 2, rate)


def _stands_alone(frame: _Frame) -> bool:
    """Whether none of its data lies in earlier frames, as is so at the start of a recording."""
    return frame.data[4 if frame.data[1] & 1 else 6] == 0


def _summary(frame: _Frame) -> _Summary | None:
    """The contents of a Xing or Info frame, with LAME's additions."""
    samples, channels, _ = frame.format
    side_information = ((9, 17) if samples == 576 else (17, 32))[channels - 1]
    if not frame.data.startswith((b"Xing", b"Info"), 4 + side_information):
        return None
    tag = frame.data[4 + side_information :]
    flags, rest = int.from_bytes(tag[4:8]), tag[8:]
    fields = []
    for bit, size in enumerate((4, 4, 100, 4)):  # frames, bytes, seek table, quality
        size *= flags >> bit & 1
        fields.append(int.from_bytes(rest[:size]))
        rest = rest[size:]
    delay, padding = divmod(int.from_bytes(rest[21:24]), 2**12) if any(rest[:1]) else (0, 0)
    return _Summary(fields[0], fields[1], delay + _DECODER_DELAY, max(padding - _DECODER_DELAY, 0))
