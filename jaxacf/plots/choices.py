"""Which source, channel and stretch of time a picture shows."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxacf.signals.sources import first_few


class Choices(NamedTuple):
    """What the user asked for; `jaxacf.plot_features` describes each."""

    length: int | None = None
    order: int | None = None
    channel: int | None = None
    name: str | None = None
    start: float | None = None
    end: float | None = None


def choose_source(names: list[str], wanted: str | None) -> int:
    """The first, or the one with this name, file name or series."""
    if not names:
        raise ValueError("there is nothing to draw")
    if wanted is None or wanted in names:
        return names.index(wanted or names[0])
    found = [name for name in names if name.endswith((f"{os.sep}{wanted}", f"[{wanted}]"))]
    if len(found) != 1:
        raise ValueError(
            f"{'several sources are' if found else 'no source is'} named {wanted!r}; "
            f"choose from {first_few(found or names, 5)}"
        )
    return names.index(found[0])


def choose_channel(channels: Sequence[int], wanted: int | None) -> int:
    """The first, or the one that is wanted."""
    if wanted not in (None, *channels):
        listed = first_few(list(map(str, channels)), 8)
        raise ValueError(f"there is no channel {wanted}; choose from {listed}")
    return channels[0] if wanted is None else wanted


def choose_span(whole: range, rate: float | None, choices: Choices) -> range:
    """The samples from the start to the end that were asked for."""
    unit = rate or 1
    start = whole.start if choices.start is None else choices.start * unit
    end = whole.stop if choices.end is None else choices.end * unit
    first, stop = np.clip([start, end], whole.start, whole.stop).round()
    if not first < stop:
        raise ValueError(
            "there is nothing between the start and the end; the signal runs from "
            f"{whole.start / unit:.8g} to {whole.stop / unit:.8g} {'s' if rate else 'samples'}"
        )
    return range(int(first), int(stop))
