"""Which of a file's columns or variables are signals."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from jaxacf.signals.sources import NoSignalError

_TIME_NAME = re.compile(
    r"(?i)_*(times?|timestamps?|date|datetime|year|month|week|day|index)(\b|_)"
    r"|(t|n|id|row|sample)$|t ?[(\[]"
)
_EVEN_STEPS = 1.15  # the longest step over the shortest; months differ by 31/28


@dataclass
class Candidate:
    """What one pass has seen of a column or variable."""

    position: int  # counted from 1
    headings: list[str]
    numbers: int = 0
    last_value: float = math.nan
    shortest_step: float = math.inf
    longest_step: float = -math.inf

    @property
    def name(self) -> str:
        """The heading, or else the position."""
        return " / ".join(self.headings) or str(self.position)

    @property
    def aliases(self) -> list[str]:
        """Every name that it answers to. A struct's field also answers to its own name."""
        return [self.name, *self.headings, *(name.rpartition(".")[2] for name in self.headings)]

    @property
    def numeric(self) -> bool:
        """Whether it could be a signal."""
        return self.numbers > 0

    @property
    def counts_time(self) -> bool:
        """Whether it is named like a time, or moves one way in even steps."""
        short, long = sorted(map(abs, (self.shortest_step, self.longest_step)))
        one_way = self.shortest_step * self.longest_step > 0 and self.numbers > 2
        return (one_way and long <= _EVEN_STEPS * short) or any(map(_TIME_NAME.match, self.aliases))

    def tally_values(self, values: Float[np.ndarray, " rows"]) -> None:
        """Take in the next values, with NaN for a gap."""
        self.numbers += int((~np.isnan(values)).sum())
        if len(values := values[np.isfinite(values)]):
            steps = np.diff(values, prepend=self.last_value)
            self.shortest_step = float(np.fmin.reduce(steps, initial=self.shortest_step))
            self.longest_step = float(np.fmax.reduce(steps, initial=self.longest_step))
            self.last_value = values[-1]


Found = TypeVar("Found", bound=Candidate)


def choose_signals(
    candidates: list[Found], wanted: Sequence[str], noun: str, detail: str = ""
) -> list[Found]:
    """Those that the user names, or else the only one that can be a signal."""
    if wanted:
        return [find(candidates, name, noun) for name in wanted]
    numeric = [candidate for candidate in candidates if candidate.numeric]
    signals = [candidate for candidate in numeric if not candidate.counts_time]
    if len(signals) == 1:
        return signals
    if signals:
        raise ValueError(
            f"several {noun}s could be the signal: {listed(signals)}. "
            "Choose with --signal (signal=)"
        )
    if numeric:
        raise ValueError(
            f"the only numbers look like a time or an index: {listed(numeric)}. "
            "If that is the signal, name it with --signal (signal=)"
        )
    raise NoSignalError(f"no {noun} of numbers was found{detail}")


def listed(candidates: Sequence[Candidate], most: int = 12) -> str:
    """The first few names."""
    more = f" and {len(candidates) - most:,} more" if len(candidates) > most else ""
    return ", ".join(candidate.name for candidate in candidates[:most]) + more


def find(candidates: list[Found], name: str, noun: str) -> Found:
    """The one that has this name, or else this position."""
    found = (
        [c for c in candidates if name in c.headings]
        or [c for c in candidates if name.strip().casefold() in map(str.casefold, c.aliases)]
        or [c for c in candidates if str(c.position) == name]
    )
    if len(found) != 1:
        raise ValueError(
            f"{f'several {noun}s are' if found else f'no {noun} is'} named {name!r}; "
            f"choose from {listed(candidates)}, or give a position, counted from 1"
        )
    return found[0]
