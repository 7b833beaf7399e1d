"""Checking and decoding with FFmpeg."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.container import InputContainer

from jaxacf.signals.readers.audio.parts import Part
from jaxacf.signals.readers.audio.recordings import CHANGES, CUT_SHORT, DAMAGED, Recording
from jaxacf.signals.sources import Chunks

# Playlists and the like are left out, and no protocol is allowed, so nothing else can be opened.
_FORMATS = "aac,asf,caf,flac,matroska,mov,mp3,nistsphere,ogg,wv"
_ONE_FILE_ONLY = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_SYNC = b"\xff\xe0"  # the least that an MP3 or AAC frame begins with
_LONGEST_MP3_FRAME = 1729  # in bytes
_NOT_AUDIO = (
    "not readable as audio: it is damaged or in an unknown format. "
    "If it is a table or an array, give it a suffix such as .csv or .npy"
)


def survey(part: Part) -> tuple[float, bool, str]:
    """Without decoding: the seconds before any fault, whether the header is right, the fault."""
    seconds, last = 0.0, None
    try:
        with _opened(part) as container:
            tick = float(container.streams.audio[0].time_base)
            for packet in _packets(container, part):
                # A lost Ogg page may show only after the next one, so that is not yet counted.
                if last is None or packet.pos != last.pos:
                    seconds = max(packet.pts or 0, 0) * tick
                last = packet
            if last is None:
                raise ValueError(CUT_SHORT)
            end = (last.pts or 0) + (last.duration or 0)
            if container.format.name == "ogg" and not _ends_ogg(last, part):
                return end * tick, False, CUT_SHORT
            padded = last.has_sidedata("skip_samples")  # It is the packet with the stated end.
            return end * tick, padded or end <= _stated_end(container), ""
    except ValueError as error:
        return seconds, False, str(error)


def recording(part: Part) -> Recording:
    """It is decoded once here, as nothing else tells how many samples these codecs give."""

    def blocks(size: int, start: int) -> Chunks:
        for frame in _frames(part):
            stored = frame.to_ndarray()
            block = stored.T if frame.format.is_planar else stored.reshape(frame.samples, -1)
            scale = 1.0 if stored.dtype.kind == "f" else 2.0 ** (frame.format.bits - 1)
            yield block.astype(float) / scale - (stored.dtype.kind == "u")

    samples, first, lossy, fault = 0, None, False, ""
    try:
        with _opened(part) as container:
            lossy = not container.streams.audio[0].codec_context.codec.lossless
        for frame in _frames(part):
            format = frame.layout.nb_channels, frame.sample_rate
            if format != (first := first or format):
                raise ValueError(CHANGES)
            samples += frame.samples
    except ValueError as error:
        fault = str(error)
    return Recording(samples, *first or (0, 0), blocks, lossy=lossy, fault=fault)


def _frames(part: Part) -> Iterator[av.AudioFrame]:
    with _opened(part) as container:
        stream = container.streams.audio[0]
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
        for packet in _packets(container, part):
            yield from stream.decode(packet)
        yield from stream.decode(None)


def _packets(container: InputContainer, part: Part) -> Iterator[av.Packet]:
    """As far as they follow one another, and then an error if that is short of the end."""
    kind, longest, stop = container.format.name, 0, 0
    due = 0 if kind in ("flac", "ogg") else math.inf
    packets = (packet for packet in container.demux(audio=0) if packet.size)
    for packet in _adjoining(packets, part, kind) if kind in ("mp3", "aac") else packets:
        if packet.is_corrupt:
            raise ValueError(CUT_SHORT)
        # Time stamps are rounded and may jitter, but a lost frame leaves a longer gap.
        longest = max(longest, packet.duration or 0)
        time = due if packet.pts is None else packet.pts
        if time > due + 0.75 * longest:
            raise ValueError(DAMAGED)
        due, stop = time + (packet.duration or 0), (packet.pos or 0) + packet.size
        yield packet
    # A stated length may count the codec's delay. An MP3 of its stated size has lost nothing.
    exact = kind == "flac" or (kind == "mp3" and stop.to_bytes(8)[4:] not in part.read(0, 64))
    if due + (0 if exact else 2 * longest) < _stated_end(container):
        raise ValueError(CUT_SHORT)


def _adjoining(packets: Iterator[av.Packet], part: Part, codec: str) -> Iterator[av.Packet]:
    """MP3 and AAC frames have no time stamps, so only their bytes show that some were lost."""
    if not (last := next(packets, None)) or (last.pos or 0) > _LONGEST_MP3_FRAME:
        raise ValueError(DAMAGED)
    with part.open() as file:
        file.seek((last.pos or 0) + last.size)
        # Damage may begin inside a frame, so each waits for the next.
        for packet in packets:
            if (data := bytes(packet)) != file.read(packet.size) or data < _SYNC:
                if b"\xff" in data or next(packets, None):
                    raise ValueError(DAMAGED)
                break  # Padding or an unknown tag ends the file.
            yield last
            last = packet
    if not av.CodecContext.create(codec, "r").parse(bytes(last)):  # It gives only whole frames.
        raise ValueError(CUT_SHORT)
    yield last


def _ends_ogg(last: av.Packet, part: Part) -> bool:
    """Whether the page that is marked as last is empty, or else holds this packet's end."""
    page = max(part.find(rb"OggS\0[\4\5]", last.pos or 0), default=0)
    runs_on = page > 0 and part.read(part.size - 2, 2) == bytes(last)[-2:]
    return runs_on or page in (last.pos, part.size - 27, part.size - 28)


def _stated_end(container: InputContainer) -> float:
    """In the stream's ticks, or zero if unknown."""
    stream = container.streams.audio[0]
    # A FLAC encoder that could not go back to fill in the frame sizes only guessed the length.
    frame_sizes = (stream.codec_context.extradata or b"")[4:10]
    guessed = container.format.name == "flac" and not any(frame_sizes)
    if guessed or container.duration_estimation_method == "bitrate":
        return 0
    if stream.duration:
        return stream.duration + (stream.start_time or 0)
    seconds = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    return seconds / float(stream.time_base)


@contextmanager
def _opened(part: Part) -> Iterator[InputContainer]:
    cause = _NOT_AUDIO
    try:
        with part.open() as file, av.open(file, "r", container_options=_ONE_FILE_ONLY) as container:
            tracks = container.streams.audio
            if len(tracks) > 1:
                raise ValueError(f"it has {len(tracks)} audio tracks; save each as a file")
            if not tracks or not tracks[0].codec_context:
                raise ValueError(_NOT_AUDIO)
            cause = DAMAGED
            yield container
    except av.FFmpegError:
        raise ValueError(cause) from None
