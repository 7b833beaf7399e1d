"""One recording among those in a file, and what can be wrong with it."""

from collections.abc import Callable
from typing import NamedTuple

from jaxacf.signals.sources import Chunks

_REMEDY = "copy it again, or convert it to WAV to use what is left"
CUT_SHORT = f"the file is cut short; {_REMEDY}"
DAMAGED = f"the audio is damaged; {_REMEDY}"
CHANGES = "its sample rate or channel count changes midway; split the file there"


class Recording(NamedTuple):
    """Sound that one decoder reads from end to end. It holds no file open."""

    samples: int
    channels: int
    rate: int
    # It takes the most samples worth reading at once, and the sample to start from.
    blocks: Callable[[int, int], Chunks]


def between(blocks: Chunks, start: int, stop: int) -> Chunks:
    """The samples in this range. Fewer than that is an error."""
    reached = 0
    for block in blocks:
        if reached + len(block) > start:
            yield block[max(start - reached, 0) : stop - reached]
        if (reached := reached + len(block)) >= stop:
            return
    raise ValueError(CUT_SHORT)
