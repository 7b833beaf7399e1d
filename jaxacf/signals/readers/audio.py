"""Whatever libsndfile reads."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import soundfile

from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Chunks, Source

# Lossy codecs give slightly different samples after a seek, so they are decoded from the start.
_EXACT_SEEK = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
# libsndfile reads a short file as far as it goes, and says so only in its log.
_OVERSTATED = re.compile(r"(?i)(?:data|ssnd|riff|form)(?: size)? *: (\d+) \(should be (\d+)\)")
_UNFINISHED_OGG = re.compile(r"Junk after the last page|lacks an end-of-stream")
# A program that writes to a pipe cannot know the size, and puts one of these.
_UNKNOWN_SIZES = (*range(0x7FFFF000, 0x7FFFF100), 0x7FFFFFFF, 0x80000000, 0x80000024, 0xFFFFFFFF)
_SLOPPY_BYTES = 8  # Some programs count a chunk's own header in its size.
_CUT_SHORT = "the file is cut short: its header claims more than it holds"


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """A file that is cut short gives the samples that it has, and then an error."""
    with _sound_file(path) as sound:
        frames, width, rate = sound.frames, sound.channels, float(sound.samplerate)
        cut_short = _is_cut_short(sound, path)
    if frames == 0:
        raise ValueError(_CUT_SHORT if cut_short else "its header says that it holds no samples")

    def chunks(size: int, channels: slice, start: int) -> Chunks:
        with _sound_file(path) as sound:
            if start and sound.subtype.startswith(_EXACT_SEEK):
                sound.seek(start)
            else:
                for skipped in range(0, start, size):
                    sound.read(min(size, start - skipped))
            while len(chunk := sound.read(size, always_2d=True)):
                start += len(chunk)
                yield chunk[:, channels]
            ended_early = start < 0.99 * frames and _states_its_length(sound, path)
        if cut_short or ended_early:
            raise ValueError(_CUT_SHORT)

    return [Source(name, "audio", frames, width, rate, chunks)]


def _is_cut_short(sound: soundfile.SoundFile, path: Path) -> bool:
    if sound.format == "NIST":
        claim = re.search(rb"sample_count -i (\d+)", _head(path, 1024))
        return bool(claim and int(claim[1]) > sound.frames)
    sizes = [tuple(map(int, pair)) for pair in _OVERSTATED.findall(sound.extra_info)]
    return bool(_UNFINISHED_OGG.search(sound.extra_info)) or any(
        claimed > held + _SLOPPY_BYTES and claimed not in _UNKNOWN_SIZES for claimed, held in sizes
    )


def _states_its_length(sound: soundfile.SoundFile, path: Path) -> bool:
    """Without one of these tags, an MP3 file's length is only a guess from its first frame."""
    return sound.format != "MP3" or bool(re.search(rb"\0(Xing|Info)\0", _head(path, 2**20)))


def _head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


@contextmanager
def _sound_file(path: Path) -> Iterator[soundfile.SoundFile]:
    # Python opens the file because its errors say why, where libsndfile's say "System error".
    with path.open("rb", buffering=0) as file:
        try:
            with soundfile.SoundFile(os.dup(file.fileno())) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            raise ValueError(f"not readable as audio: {error.error_string}") from None
