"""One whole channel of a file, for work that needs it all at once."""

import os
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxacf.signals.inputs import open_inputs
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Source

_CHUNK_SAMPLES = 2**18


def sources_in(path: Path, reading: Reading) -> list[Source]:
    """The signal in one file, or each series of a long table."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look.)
        raise ValueError("not a regular file")
    found = open_inputs(path, reading)
    for failure in found.failures:
        raise ValueError(failure.cause)
    return found.sources


def only_source(path: Path, reading: Reading) -> Source:
    """The one signal in a file."""
    source, *others = sources_in(path, reading)
    if others:
        raise ValueError(f"it holds {1 + len(others):,} series, and only one can be taken")
    return source


def whole_channel(source: Source, channel: int | None) -> Float[np.ndarray, " time"]:
    """The samples of this channel, or of the only one."""
    if channel is None and source.channels > 1:
        raise ValueError(f"it has {source.channels} channels; choose one with --channel")
    if not 0 <= (index := channel or 0) < source.channels:
        raise ValueError(f"its channels are 0 to {source.channels - 1}, not {channel}")
    chunks = source.chunks(max(_CHUNK_SAMPLES // source.channels, 1), slice(index, index + 1), 0)
    return np.concatenate([np.empty(0), *(np.array(chunk[:, 0]) for chunk in chunks)])


def description(source: Source, channel: int | None) -> str:
    """Where this channel's samples came from."""
    index = channel or 0
    if len(source.channel_names) == source.channels:
        return f"{source.name}, {source.channel_names[index]}"
    return source.name + f", channel {index}" * (source.channels > 1)
