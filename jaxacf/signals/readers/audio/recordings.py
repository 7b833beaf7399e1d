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

    samples: int = 0
    channels: int = 0
    rate: int = 0
    # It takes the most samples worth reading at once, and the sample to seek.
    blocks: Callable[[int, int], Chunks] = lambda size, start: iter(())
    seekable: bool = False
    lossy: bool = False
    fault: str = ""  # what ends it

    def read(self, size: int, start: int) -> Chunks:
        """Its samples from this one on, and then its fault as an error."""
        reached = start if self.seekable or start >= self.samples else 0
        blocks = self.blocks(size, reached)
        while reached < self.samples:
            if (block := next(blocks, None)) is None or not len(block):
                raise ValueError(self.fault or CUT_SHORT)
            if reached + len(block) > start:
                yield block[max(start - reached, 0) : self.samples - reached]
            reached += len(block)
        if self.fault:
            raise ValueError(self.fault)
