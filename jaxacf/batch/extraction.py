"""Features from paths and arrays."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from jaxacf import __version__
from jaxacf.batch.inputs import find_inputs
from jaxacf.batch.packing import Run, pack
from jaxacf.batch.settings import Settings, check_reading, check_settings
from jaxacf.batch.sources import SCALING, Chunks, Source, without_mean
from jaxacf.batch.table import FORMAT_VERSION, Columns, FeatureTable, concatenate
from jaxacf.batch.workers import Workers, choose_device
from jaxacf.series.segmentation import cut_segments, segment_count, unused_samples, wrap_around

_CHUNK_SAMPLES = 2**18
_MAX_CHUNK_SAMPLES = 2**22


def extract(
    source: Any,
    *,
    length: int,
    order: int,
    hop: int | None = None,
    method: str = "ar",
    correction: bool = False,
    window: str | None = None,
    remove_dc: bool = False,
    columns: str | Sequence[str] | None = None,
    time_axis: int | None = None,
    sample_rate: float | None = None,
    signal: str | int | Sequence[str | int] | None = None,
    decimal: str | None = None,
    allow_mixed_rates: bool = False,
    device: str = "auto",
) -> FeatureTable:
    """Cut signals into segments and return each one's features. This needs no JAX set-up.

    A file that cannot be read gives a warning and an entry in the table's `failures`.

    Args:
        source: An audio, `.npy` or text file, a folder, an array, or a list of these.
        length: Samples per segment.
        order: The last lag of the ACF.
        hop: Samples from one segment's start to the next. The default is `length`.
        method: "ar", "white", "circular" or "ml"; see `project`.
        correction: Add the saddlepoint's term of order 1/N.
        window: "hann", "hamming" or "blackman", or "hanning-3" for that scheme, which also sets
            the hop and wraps around the signal's end. The default is none.
        remove_dc: Subtract each channel's overall mean first.
        columns: The feature columns to compute. The default is all of them.
        time_axis: Which axis of a 2-D array is time. The other holds the channels.
        sample_rate: The rate to record for arrays and text, in hertz. Nothing is resampled.
        signal: The columns of a text file to read as channels, by name or by position from 1.
            The default is its one column of numbers that is not a time or an index.
        decimal: The decimal mark in text, "." or ",", where the file leaves it in doubt.
        allow_mixed_rates: Accept inputs at different sample rates.
        device: "cpu", "gpu", or "auto" for the GPU where JAX has one.

    >>> table = jaxacf.extract(np.sin(np.arange(1000) ** 2), length=256, order=12)
    >>> table["acf"].shape, table["start"].tolist(), table["status"].tolist()
    ((3, 13), [0, 256, 512], ['ok', 'ok', 'ok'])
    """
    settings = check_settings(
        length=length,
        order=order,
        hop=hop,
        method=method,
        correction=correction,
        window=window,
        remove_dc=remove_dc,
        columns=columns,
        reading=check_reading(time_axis, sample_rate, signal, decimal),
        allow_mixed_rates=allow_mixed_rates,
    )
    extraction = Extraction(source, settings, device)
    rows = concatenate(list(extraction))
    for failure in extraction.inputs.failures:
        warnings.warn(f"could not read {failure}", stacklevel=2)
    return FeatureTable(rows, extraction.stored_settings, extraction.inputs.failures)


class Extraction:
    """One pass over the inputs. Iterating yields rows in order, and keeps the tallies."""

    def __init__(self, named: Any, settings: Settings, device: str) -> None:
        chosen = choose_device(device)
        self.settings = settings
        self.inputs = find_inputs(named, settings)
        self.expected_rows = sum(
            source.channels
            * segment_count(source.samples, settings.length, settings.hop, settings.wraps)
            for source in self.inputs.sources
        )
        if not self.expected_rows:
            raise self._no_rows()
        self.workers = Workers(settings, chosen)
        self.statuses: Counter[str] = Counter()
        self.left_over = 0

    @property
    def stored_settings(self) -> dict[str, Any]:
        """What a table records of how it was made, in JSON's types."""
        kinds = {source.kind for source in self.inputs.sources}
        options = asdict(self.settings)
        options |= options.pop("reading")
        return {
            "format_version": FORMAT_VERSION,
            "jaxacf_version": __version__,
            **options,
            "signal": list(self.settings.reading.signal),
            "columns": list(self.settings.columns),
            "scaling": {kind: SCALING[kind] for kind in sorted(kinds)},
        }

    def __iter__(self) -> Iterator[Columns]:
        runs = (run for source in self.inputs.sources for run in self._runs(source))
        blocks = pack(runs, self.workers.block_rows, self.settings.length, self.settings.hop)
        for rows in self.workers.map(blocks):
            self.statuses.update(rows["status"].tolist())
            yield rows
        if not self.statuses:
            raise self._no_rows()

    def _runs(self, source: Source) -> Iterator[Run]:
        length, hop, wraps = self.settings.length, self.settings.hop, self.settings.wraps
        # A chunk spans at least a segment, so very many channels are read a group at a time.
        group = min(source.channels, _MAX_CHUNK_SAMPLES // length)
        size = max(_CHUNK_SAMPLES // group, length)
        samples = 0

        def counted(chunks: Chunks) -> Chunks:
            nonlocal samples
            samples = 0
            for chunk in chunks:
                samples += len(chunk)
                yield chunk

        try:
            for first in range(0, source.channels, group):
                read = partial(source.chunks, size, slice(first, first + group))
                chunks = without_mean(read) if self.settings.remove_dc else read()
                chunks = wrap_around(counted(chunks), length, hop) if wraps else counted(chunks)
                for start, segments in cut_segments(chunks, length, hop):
                    yield Run(source, start, first, segments)
        except (OSError, ValueError) as error:
            kept = f" (its first {samples:,} samples were used)" if samples else ""
            self.inputs.fail(source.name, f"{error}{kept}")
        self.left_over += source.channels * unused_samples(samples, length, hop)

    def _no_rows(self) -> ValueError:
        causes = [f"could not read {failure}" for failure in self.inputs.failures]
        if self.inputs.sources and not self.expected_rows:
            longest = max(source.samples for source in self.inputs.sources)
            causes.append(
                f"no input fills a segment of {self.settings.length:,} samples; "
                f"the longest has {longest:,} along its time axis"
            )
        return NoRowsError(causes or ["no input was given"])


class NoRowsError(ValueError):
    """Nothing could be extracted, for these `causes`."""

    def __init__(self, causes: list[str]) -> None:
        super().__init__(causes)
        self.causes = causes

    def __str__(self) -> str:
        return "\n".join(self.causes)
