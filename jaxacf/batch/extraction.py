"""Features from paths and arrays."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from jaxacf import __version__
from jaxacf.batch.cluster import open_runner
from jaxacf.batch.features import feature_workers
from jaxacf.batch.pieces import Piece, Tally, rows_of
from jaxacf.batch.settings import Settings, check_settings
from jaxacf.batch.tasks import Task, plan_tasks, run_task, split_source, with_levels
from jaxacf.runtime.devices import choose_devices
from jaxacf.signals.inputs import check_rates, open_inputs
from jaxacf.signals.reading import check_reading
from jaxacf.signals.sources import SCALING, Source
from jaxacf.tables.table import FORMAT_VERSION, Columns, Failure, FeatureTable, concatenate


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
    sample_rate: float | str | None = None,
    signal: str | int | Sequence[str | int] | None = None,
    decimal: str | None = None,
    time: str | int | None = None,
    ignore_time: bool = False,
    by: str | int | Sequence[str | int] | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    sheet: str | int | None = None,
    allow_mixed_rates: bool = False,
    device: str = "auto",
) -> FeatureTable:
    """Cut signals into segments and return each one's features. This needs no JAX set-up.

    A file that cannot be read gives a warning and an entry in the table's `failures`.

    Args:
        source: A signal file, a folder, an array, a DataFrame, or a list of these.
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
        sample_rate: The rate to record for inputs that state none, in hertz, or the name of the
            variable or column that holds it. Nothing is resampled.
        signal: The columns or variables to read as channels, by name or by position from 1.
            The default is the only one with numbers that is not a time or an index.
        decimal: The decimal mark in text, "." or ",", where the file leaves it in doubt.
        time: The column that gives each row's time. By default it is found by its name or content.
        ignore_time: Take a table's rows as they stand, whatever their times.
        by: The columns that say which series each row of a long table belongs to.
        missing: The values that mark a gap, such as -999.
        sheet: The sheet of a workbook. The default is the only one with numbers.
        allow_mixed_rates: Accept inputs at different sample rates.
        device: "cpu", "gpu", or "auto" for the GPUs where JAX has any.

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
        reading=check_reading(
            time_axis=time_axis,
            sample_rate=sample_rate,
            signal=signal,
            decimal=decimal,
            time=time,
            ignore_time=ignore_time,
            by=by,
            missing=missing,
            sheet=sheet,
        ),
        allow_mixed_rates=allow_mixed_rates,
    )
    choose_devices(device)
    extraction = Extraction(source, settings)
    rows = concatenate(list(extraction.rows(device)))
    for failure in extraction.failures:
        warnings.warn(f"could not read {failure}", stacklevel=2)
    return FeatureTable(rows, extraction.stored_settings, extraction.failures)


class Extraction:
    """One pass over the inputs, and its tally."""

    def __init__(self, named: Any, settings: Settings) -> None:
        self.settings = settings
        self.inputs = open_inputs(named, settings.reading)
        self.inputs.sources = _once_each(self.inputs.sources)
        if not settings.allow_mixed_rates:
            check_rates(self.inputs.sources, settings.reading)
        self.tally = Tally()
        self.ran_on = "none needed"
        self.expected_rows = sum(
            source.channels * settings.segments_in(source.samples) for source in self.inputs.sources
        )
        if not self.expected_rows:
            raise self.no_rows()

    @property
    def failures(self) -> list[Failure]:
        """The inputs that could not be opened, or that broke part way."""
        return list(dict.fromkeys(self.inputs.failures + self.tally.failures))

    @property
    def stored_settings(self) -> dict[str, Any]:
        """What a table records of how it was made, in JSON's types."""
        kinds = {source.kind for source in self.inputs.sources}
        options = asdict(self.settings)
        options |= options.pop("reading")
        return {
            "format_version": FORMAT_VERSION,
            "jaxacf_version": __version__,
            **{name: list(v) if isinstance(v, tuple) else v for name, v in options.items()},
            "scaling": {kind: SCALING[kind] for kind in sorted(kinds)},
        }

    def rows(self, device: str, scheduler: str | None = None) -> Iterator[Columns]:
        """All the rows, in order."""
        if scheduler is None:
            workers = feature_workers(self.settings, device)
            self.ran_on = workers.description
            yield from rows_of(map(Piece, self.inputs.sources), self.settings, workers, self.tally)
        else:
            pieces = [p for s in self.inputs.sources for p in split_source(s, self.settings)]
            for _, rows, tally in self.run(pieces, device, scheduler):
                self.tally.add(tally)
                yield from [] if rows is None else [rows]
        if not self.tally.statuses:
            raise self.no_rows()

    def run(
        self, pieces: list[Piece], device: str, scheduler: str | None
    ) -> Iterator[tuple[Task, Columns | None, Tally]]:
        """The outcome of each task that these pieces make, in order."""
        if not (tasks := plan_tasks(pieces, self.settings)):
            return
        self.ran_on = f"the cluster at {scheduler}"
        if scheduler is None:
            self.ran_on = feature_workers(self.settings, device).description
        # One task at a time keeps a whole machine busy.
        with open_runner(1, scheduler) as runner:
            run = partial(run_task, self.settings, device)
            outcomes = runner.in_order(run, with_levels(tasks, self.settings))
            for task, (rows, tally) in zip(tasks, outcomes, strict=True):
                yield task, rows, tally

    def no_rows(self) -> "NoRowsError":
        """The refusal of a run that gives no row."""
        causes = [f"could not read {failure}" for failure in self.failures]
        if self.inputs.sources and not self.expected_rows:
            longest = max(source.samples for source in self.inputs.sources)
            causes.append(
                f"no input fills a segment of {self.settings.length:,} samples; "
                f"the longest has {longest:,} along its time axis"
            )
        return NoRowsError(causes or ["no input was given"])


def _once_each(sources: list[Source]) -> list[Source]:
    """A file that is named or reached again keeps the first of its names."""
    unique: dict[Any, Source] = {}
    for number, source in enumerate(sources):
        identity = (os.path.realpath(source.path), source.series) if source.path else number
        unique.setdefault(identity, source)
    return list(unique.values())


class NoRowsError(ValueError):
    """Nothing could be extracted, for these `causes`."""

    def __init__(self, causes: list[str]) -> None:
        super().__init__(causes)
        self.causes = causes

    def __str__(self) -> str:
        return "\n".join(self.causes)
