"""Decoding with FFmpeg, which is imported only for the files that need it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from jaxtyping import Float

from jaxacf.signals.readers.audio.recordings import CHANGES, CUT_SHORT, DAMAGED, Recording
from jaxacf.signals.readers.audio.spans import Span, SpanFile, after_tags, read_at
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
    with _opened(span) as container:
        channels, rate = _format(container)
    samples, fault = 0, None
    try:
        # Only decoding tells how many samples these codecs give.
        for block in _blocks(span, 1, 0):
            samples += len(block)
    except ValueError as error:
        fault = error
    yield Recording(samples, channels, rate, partial(_blocks, span))
    if fault:
        raise fault


def unbroken_samples(span: Span) -> tuple[int, bool]:
    """The samples in FLAC's frames, which are numbered, and whether a missing one ended them."""
    samples = 0
    with _opened(span) as container:
        for packet in container.demux(audio=0):
            if packet.size and packet.pts != samples:
                return samples, True
            samples += packet.duration or 0
    return samples, False


def mpeg_blocks(frames: Iterable[bytes]) -> Chunks:
    """The samples of each MPEG audio frame, of any layer."""
    decoder = cast(av.AudioCodecContext, av.CodecContext.create("mp3float", "r"))
    try:
        for frame in frames:
            yield from map(_samples, decoder.decode(av.Packet(frame)))
    except av.FFmpegError:
        raise ValueError(DAMAGED) from None


def _blocks(span: Span, size: int, start: int) -> Chunks:
    with _opened(span) as container:
        format, due, longest = _format(container), math.inf, 0.0
        for frame in _frames(container, span):
            if (frame.layout.nb_channels, frame.sample_rate) != format:
                raise ValueError(CHANGES)
            seconds = frame.samples / frame.sample_rate
            longest = max(longest, seconds)
            # Time stamps are rounded and may jitter, but a lost frame leaves a longer gap.
            time = due if frame.time is None else frame.time
            if time > due + 0.75 * longest:
                raise ValueError(DAMAGED)
            due = time + seconds
            if start < frame.samples:
                yield _samples(frame)[start:]
            start = max(start - frame.samples, 0)
        # A stated length may count the codec's delay and padding.
        if due + 2 * longest < _stated_seconds(container):
            raise ValueError(CUT_SHORT)


def _frames(container: InputContainer, span: Span) -> Iterator[av.AudioFrame]:
    stream = container.streams.audio[0]
    stream.codec_context.options = dict(_STOP_AT_DAMAGE)
    packets = container.demux(stream)
    for packet in _adjoining(packets, span) if container.format.name == "aac" else packets:
        # PCM of no stated length ends in a short packet, which is marked as corrupt.
        if packet.is_corrupt and not stream.codec_context.name.startswith("pcm_"):
            raise ValueError(CUT_SHORT)
        yield from stream.decode(packet)


def _adjoining(packets: Iterator[av.Packet], span: Span) -> Iterator[av.Packet]:
    """Bare AAC has no time stamps, so only its bytes show that a frame was passed over."""
    position = None
    with span.path.open("rb") as file:
        for packet in packets:
            position = after_tags(file, position or span.start + (packet.pos or 0))
            if packet.size and read_at(file, position, packet.size) != bytes(packet):
                raise ValueError(DAMAGED)
            position += packet.size
            yield packet


def _format(container: InputContainer) -> tuple[int, int]:
    codec = container.streams.audio[0].codec_context
    return codec.channels, codec.sample_rate


def _stated_seconds(container: InputContainer) -> float:
    stream = container.streams.audio[0]
    if container.duration_estimation_method == "bitrate":
        return 0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _samples(frame: av.AudioFrame) -> Float[np.ndarray, "time channels"]:
    stored = frame.to_ndarray()
    samples = stored.T if frame.format.is_planar else stored.reshape(frame.samples, -1)
    if stored.dtype.kind == "f":
        return samples.astype(float)
    return samples / 2.0 ** (frame.format.bits - 1) - (stored.dtype.kind == "u")


@contextmanager
def _opened(span: Span) -> Iterator[InputContainer]:
    with span.path.open("rb") as file:
        cause = _NOT_AUDIO
        try:
            with av.open(SpanFile(file, span), "r", container_options=_ONE_FILE_ONLY) as container:
                tracks = container.streams.audio
                if len(tracks) > 1:
                    raise ValueError(f"it has {len(tracks)} audio tracks; save each as a file")
                if not tracks or not tracks[0].codec_context:
                    raise ValueError(_NOT_AUDIO)
                cause = DAMAGED
                yield container
        except av.FFmpegError:
            raise ValueError(cause) from None
