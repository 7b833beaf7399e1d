"""Decoding one recording with libsndfile, or with FFmpeg if libsndfile does not know it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

import soundfile

from jaxacf.signals.readers.audio.recordings import DAMAGED, Recording, between
from jaxacf.signals.readers.audio.spans import Span, SpanFile, read_at
from jaxacf.signals.sources import Chunks

# The bytes in a sample. Only these subtypes, which FLAC shares, are the same after a seek.
SAMPLE_BYTES = {"PCM_S8": 1, "PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3}
SAMPLE_BYTES |= {"PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_FLAC_BLOCK = 4096  # A read that meets damage returns nothing, so each is kept short.
# libsndfile gives these to a decoder that writes to stderr. It alone reads free-format MP3.
_MPEG_UNLESS_FREE_FORMAT = re.compile(rb"\xff(?![\xe2\xe3\xf2\xf3\xfa\xfb][\0-\x0f])[\xe0-\xff]")


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which upsets some decoders."""
        return False


def decoded(span: Span) -> Iterator[Recording]:
    """The recording in this span, and then any fault that was found in it."""
    if sound := header(span):
        return iter([sound_recording(span, sound, sound.frames)])
    from jaxacf.signals.readers.audio import ffmpeg

    return ffmpeg.recording(span)


def header(span: Span) -> soundfile.SoundFile | None:
    """A closed file that knows its format, if libsndfile can read it."""
    try:
        with _opened(span, {}) as sound:
            return sound
    except ValueError:
        return None


def sound_recording(span: Span, sound: soundfile.SoundFile, samples: int) -> Recording:
    """The first so many samples of the recording that has this header."""
    return Recording(samples, sound.channels, sound.samplerate, partial(_blocks, span, {}, samples))


def raw_recording(span: Span, sound: soundfile.SoundFile, endian: str) -> Recording:
    """Bare samples in the format of this header, whatever length it states."""
    options = {"format": "RAW", "subtype": sound.subtype, "endian": endian}
    options |= {"channels": sound.channels, "samplerate": sound.samplerate}
    samples = (span.stop - span.start) // (SAMPLE_BYTES[sound.subtype] * sound.channels)
    blocks = partial(_blocks, span, options, samples)
    return Recording(samples, sound.channels, sound.samplerate, blocks)


def _blocks(span: Span, options: dict[str, Any], samples: int, size: int, start: int) -> Chunks:
    with _opened(span, options) as sound:
        first = sound.seek(start) if start and sound.subtype in SAMPLE_BYTES else 0
        size = _FLAC_BLOCK if sound.format == "FLAC" else size
        counts = (min(size, samples - done) for done in range(first, samples, size))
        blocks = (sound.read(count, always_2d=True) for count in counts)
        yield from between(takewhile(len, blocks), start - first, samples - first)


@contextmanager
def _opened(span: Span, options: dict[str, Any]) -> Iterator[soundfile.SoundFile]:
    # Python opens the file because its errors say why, where libsndfile's say "System error".
    with span.path.open("rb", buffering=0) as file:
        if not options and _MPEG_UNLESS_FREE_FORMAT.match(read_at(file, span.start, 3)):
            raise ValueError(DAMAGED)
        whole = span == Span(span.path, 0, file.seek(0, os.SEEK_END))
        file.seek(0)
        try:
            source = os.dup(file.fileno()) if whole else SpanFile(file, span)
            with _Stream(source, **options) as sound:
                yield sound
        except soundfile.LibsndfileError:
            raise ValueError(DAMAGED) from None
