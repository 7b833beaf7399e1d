"""Audio files, read as the recordings that they hold, one after another."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxacf.signals.readers.audio import flac, mpeg, ogg, uncompressed
from jaxacf.signals.readers.audio.decoders import decoded
from jaxacf.signals.readers.audio.recordings import CHANGES, Recording
from jaxacf.signals.readers.audio.spans import Span, after_tags, read_at
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Chunks, Source


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """A file with a fault gives the samples that come before it, and then an error."""
    recordings, fault = _readable_recordings(path)
    if not recordings:
        raise ValueError(fault or "it holds no samples")

    def blocks(size: int, channels: slice, start: int) -> Chunks:
        for recording in recordings:
            if start < recording.samples:
                yield from (block[:, channels] for block in recording.blocks(size, start))
            start = max(start - recording.samples, 0)
        if fault:
            raise ValueError(fault)

    def chunks(size: int, channels: slice, start: int) -> Chunks:
        return _regrouped(blocks(size, channels, start), size)

    samples, first = sum(recording.samples for recording in recordings), recordings[0]
    return [Source(name, "audio", samples, first.channels, float(first.rate), chunks)]


def _readable_recordings(path: Path) -> tuple[list[Recording], str]:
    """Those up to the first fault, and the fault if there is one."""
    found: list[Recording] = []
    with path.open("rb") as file:
        try:
            for new in _recordings(file, Span(path, 0, path.stat().st_size)):
                if found and (new.channels, new.rate) != (found[0].channels, found[0].rate):
                    raise ValueError(CHANGES)
                if new.samples:
                    found.append(new)
        except ValueError as error:
            return found, str(error)
    return found, ""


def _recordings(file: BinaryIO, whole: Span) -> Iterator[Recording]:
    # The decoders stop at the first length that they are told, and step over damage in silence.
    # So the extent of each recording is found here, and they are given one at a time.
    span = whole._replace(start=after_tags(file, 0))
    head = read_at(file, span.start, 16)
    if layout := uncompressed.layout_of(head):
        return uncompressed.recordings(file, span, layout)
    if head.startswith(ogg.PAGE_MARK):
        return ogg.recordings(file, span)
    if flac.HEADER.match(head):
        return flac.recordings(file, span)
    if (start := mpeg.first_frame(file, span)) is not None:
        return mpeg.recordings(file, span._replace(start=start))
    return decoded(span)


def _regrouped(blocks: Chunks, size: int) -> Chunks:
    """Chunks of this size, and a shorter one before the end or an error."""
    held, count, fault = [], 0, None
    try:
        for block in blocks:
            held.append(block)
            count += len(block)
            while count >= size:
                joined = np.concatenate(held) if len(held) > 1 else held[0]
                count -= size
                held = [joined[size:]] if count else []
                yield joined[:size]
    except ValueError as error:
        fault = error
    if count:
        yield np.concatenate(held)
    if fault:
        raise fault
