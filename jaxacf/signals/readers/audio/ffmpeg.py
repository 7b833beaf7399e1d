"""Decoding with FFmpeg, which is imported only for the files that need it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import av
import numpy as np
from jaxtyping import Float

from jaxacf.signals.readers.audio.recordings import CHANGES, CUT_SHORT, DAMAGED, Recording
from jaxacf.signals.readers.audio.spans import Span, SpanFile, after_tags
from jaxacf.signals.sources import Chunks

# Playlists and the like are left out, and no protocol is allowed, so nothing else can be opened.
_FORMATS = "aac,aiff,asf,au,caf,flac,matroska,mov,nistsphere,ogg,w64,wav,wv"
_ONE_FILE_ONLY = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_STOP_AT_DAMAGE = {"err_detect": "crccheck+explode"}
_NOT_AUDIO = (
    "not readable as audio: it is damaged or in an unknown format. "
    "If it is a table or an array, give it a suffix such as .csv or .npy"
)


def recording(span: Span) -> Iterator[Recording]:
    """The recording in this span, and then any fault that was found in it."""
    with _opened(span) as (_, stream):
        channels, rate = stream.codec_context.channels, stream.codec_context.sample_rate
    # Only decoding tells how many samples these codecs give.
    samples = 0
    try:
        for block in _blocks(span, 1, 0):
            samples += len(block)
    except ValueError:
        yield Recording(samples, channels, rate, partial(_blocks, span))
        raise
    yield Recording(samples, channels, rate, partial(_blocks, span))


def unbroken_samples(span: Span) -> tuple[int, bool]:
    """The samples in FLAC's frames, which are numbered, and whether a missing one ended them."""
    samples = 0
    with _opened(span) as (_, stream):
        for packet in stream.container.demux(stream):
            if packet.size and packet.pts != samples:
                return samples, True
            samples += packet.duration or 0
    return samples, False


def mpeg_blocks(frames: Iterable[bytes]) -> Chunks:
    """The samples of each MPEG audio frame, of any layer."""
    decoder = av.CodecContext.create("mp3float", "r")
    try:
        for frame in frames:
            yield from map(_samples, decoder.decode(av.Packet(frame)))
    except av.FFmpegError:
        raise ValueError(DAMAGED) from None


def _blocks(span: Span, size: int, start: int) -> Chunks:
    with _opened(span) as (file, stream):
        shape = stream.codec_context.channels, stream.codec_context.sample_rate
        stated, due, seconds, longest = _stated_seconds(stream), None, 0.0, 0.0
        for frame in _frames(file, stream):
            if (frame.layout.nb_channels, frame.sample_rate) != shape:
                raise ValueError(CHANGES)
            duration = frame.samples / frame.sample_rate
            seconds, longest = seconds + duration, max(longest, duration)
            # Time stamps are rounded and may jitter, but a lost frame leaves a longer gap.
            if None not in (due, frame.time) and frame.time - due > 0.75 * longest:
                raise ValueError(DAMAGED)
            due = None if frame.time is None else frame.time + duration
            if start < frame.samples:
                yield _samples(frame)[start:]
            start = max(start - frame.samples, 0)
        # A stated length may count the codec's delay and padding.
        if max(seconds, due or 0) + 2 * longest < stated:
            raise ValueError(CUT_SHORT)


def _frames(file: SpanFile, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    stream.codec_context.options = dict(_STOP_AT_DAMAGE)
    # Bare AAC has no time stamps, so only a gap in the bytes shows that a frame was passed over.
    bare, end = stream.container.format.name == "aac", 0
    for packet in stream.container.demux(stream):
        # PCM of no stated length ends in a short packet, which is marked as corrupt.
        if packet.is_corrupt and not stream.codec_context.name.startswith("pcm_"):
            raise ValueError(CUT_SHORT)
        if bare and packet.pos is not None:
            if end and packet.pos != end and packet.pos != after_tags(file, end):
                raise ValueError(DAMAGED)
            end = packet.pos + packet.size
        yield from packet.decode()


def _stated_seconds(stream: av.AudioStream) -> float:
    container = stream.container
    if container.duration_estimation_method == "bitrate":
        return 0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _samples(frame: av.AudioFrame) -> Float[np.ndarray, "time channels"]:
    stored = frame.to_ndarray()
    samples = (stored.T if frame.format.is_planar else stored.reshape(frame.samples, -1)).astype(
        float
    )
    if stored.dtype.kind == "f":
        return samples
    return samples / 2.0 ** (frame.format.bits - 1) - (stored.dtype.kind == "u")


@contextmanager
def _opened(span: Span) -> Iterator[tuple[SpanFile, av.AudioStream]]:
    with span.path.open("rb") as whole:
        file, cause = SpanFile(whole, span), _NOT_AUDIO
        try:
            with av.open(file, "r", container_options=_ONE_FILE_ONLY) as container:
                tracks = container.streams.audio
                if len(tracks) > 1:
                    raise ValueError(f"it has {len(tracks)} audio tracks; save each as a file")
                if not tracks or not tracks[0].codec_context:
                    raise ValueError(_NOT_AUDIO)
                cause = DAMAGED
                yield SpanFile(whole, span), tracks[0]
        except av.FFmpegError:
            raise ValueError(cause) from None
