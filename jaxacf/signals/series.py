"""One whole channel of a file, for work that needs it all at once."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxacf.signals.readers import open_file
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Source, cause_of, path_text

_CHUNK_SAMPLES = 2**18


def only_source(path: Path, reading: Reading) -> Source:
    """The one signal in a file."""
    source, *others = open_file(path, reading)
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


def read_series(
    path: Path, reading: Reading, channel: int | None, *, most_samples: int
) -> tuple[Float[np.ndarray, " time"], str]:
    """The samples, with NaN for gaps, and a description of where they came from."""
    try:
        source = only_source(path, reading)
        if source.samples > most_samples:
            raise ValueError(
                f"its {source.samples:,} samples are past the limit for these orders, "
                f"{most_samples:,}; fit fewer orders or a part of the signal"
            )
        samples = whole_channel(source, channel)
    except (OSError, ValueError) as error:
        raise ValueError(f"could not read {path_text(path)}: {cause_of(error)}") from None
    index = channel or 0
    if len(source.channel_names) == source.channels:
        return samples, f"{source.name}, {source.channel_names[index]}"
    return samples, source.name + f", channel {index}" * (source.channels > 1)
