"""The recordings in a FLAC file (RFC 9639)."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO

from jaxacf.signals.readers.audio import decoders
from jaxacf.signals.readers.audio.recordings import CUT_SHORT, DAMAGED, Recording
from jaxacf.signals.readers.audio.spans import Span, find, read_at

HEADER = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_HEAD_BYTES = 26  # They end with the count of samples, which is zero if unknown.
_COUNT_BITS = 36
_FRAME_SIZES = slice(12, 18)  # zero unless the encoder came back to finish the header


def recordings(file: BinaryIO, span: Span) -> Iterator[Recording]:
    """Each of the files that were joined to make this one, as far as the first missing frame."""
    from jaxacf.signals.readers.audio.ffmpeg import unbroken_samples

    for start, stop in pairwise([*find(file, HEADER, span.start, span.stop), span.stop]):
        span, head = Span(span.path, start, stop), read_at(file, start, _HEAD_BYTES)
        stated = int.from_bytes(head) % 2**_COUNT_BITS
        # libsndfile would fill a missing frame with silence, and stop at the stated count.
        samples, broken = unbroken_samples(span)
        if samples != stated:
            mended = int.from_bytes(head) - stated + samples
            span = span._replace(head=mended.to_bytes(_HEAD_BYTES))
        if header := decoders.header(span):
            yield decoders.sound_recording(span, header, samples)
        else:
            yield from decoders.decoded(span)
        if broken or (samples < stated and any(head[_FRAME_SIZES])):
            raise ValueError(DAMAGED if broken else CUT_SHORT)
