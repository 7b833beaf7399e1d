"""`jaxacf extract`."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from jaxacf.cli.console import (
    FAILED,
    NOTHING,
    cache_compilations,
    counted,
    plain_errors,
    progress_bar,
    say,
)
from jaxacf.cli.options import Device, Inputs, Scheduler
from jaxacf.cli.reading import reads_signals

if TYPE_CHECKING:
    from jaxacf.batch.extraction import Extraction
    from jaxacf.signals.reading import Reading
    from jaxacf.tables.table import Columns


@reads_signals
def extract(
    inputs: Inputs,
    output: Annotated[
        Path,
        Option(
            "--output", "-o", help="A .parquet, .csv or .npz table, or a folder.", readable=False
        ),
    ],
    length: Annotated[int, Option(help="Samples per segment.")],
    order: Annotated[int, Option(help="The last lag of the ACF.")],
    hop: Annotated[
        int | None, Option(help="Samples between segments' starts.", show_default="the length")
    ] = None,
    method: Annotated[str, Option(help="The ACF and its log J: ar, white, circular or ml.")] = "ar",
    correction: Annotated[
        bool, Option("--correction", help="Add the saddlepoint's term of order 1/N.")
    ] = False,
    window: Annotated[
        str, Option(help="none, hann, hamming, blackman, or the scheme hanning-3.")
    ] = "none",
    remove_dc: Annotated[
        bool, Option("--remove-dc", help="Subtract each channel's overall mean.")
    ] = False,
    columns: Annotated[
        list[str] | None,
        Option(
            help="The features to compute, separated by commas: "
            "acf, log_j, lar, log_j_lar, ar, noise_variance, log_det.",
            show_default="all",
        ),
    ] = None,
    allow_mixed_rates: Annotated[
        bool, Option("--allow-mixed-rates", help="Accept inputs at different sample rates.")
    ] = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
    *,
    reading: "Reading",
) -> None:
    """Write each segment's ACF, AR model and log J to a table."""
    to_folder = output.is_dir() or not output.suffix
    kept = "finished parts are kept, so run it again to go on" if to_folder else NOTHING
    with plain_errors(kept):
        started = time.perf_counter()
        from jaxacf.batch.extraction import Extraction
        from jaxacf.batch.settings import check_settings
        from jaxacf.tables.destination import check_destination
        from jaxacf.tables.storage import format_of, write_features

        settings = check_settings(
            length=length,
            order=order,
            hop=hop,
            method=method,
            correction=correction,
            window=window,
            remove_dc=remove_dc,
            columns=",".join(columns) if columns else None,
            reading=reading,
            allow_mixed_rates=allow_mixed_rates,
        )
        if not to_folder:
            format_of(output)
            check_destination(output, inputs)
        cache_compilations()
        extraction = Extraction(inputs, settings)
        with progress_bar(extraction.expected_rows, "Segments") as advance:
            if to_folder:
                for count in extraction.fill_folder(output, inputs, device, scheduler):
                    advance(count)
            else:
                check_destination(output, [s.path for s in extraction.inputs.sources if s.path])
                rows = _advancing(extraction.rows(device, scheduler), advance)
                write_features(output, rows, extraction.stored_settings)

    _summarise(extraction, output, time.perf_counter() - started)
    for failure in extraction.failures:
        say(f"could not read {failure}", error=True)
    if extraction.failures:
        raise typer.Exit(FAILED)


def _advancing(parts: Iterator["Columns"], advance: Callable[[int], None]) -> Iterator["Columns"]:
    for rows in parts:
        advance(len(rows["status"]))
        yield rows


def _summarise(extraction: "Extraction", output: Path, seconds: float) -> None:
    from jaxacf.numerics.status import Status

    inputs, rows = extraction.inputs, extraction.tally.statuses.total()
    say(f"Wrote {counted(rows, 'row')} from {counted(len(inputs.sources), 'file')} to {output}")
    for status in Status:
        if count := extraction.tally.statuses[name := status.name.lower()]:
            say(f"  {name}: {count:,}" + (f" ({status.message})" if status else ""))
    for names in sorted({source.channel_names for source in inputs.sources} - {()})[:5]:
        say(f"Read as the signal: {', '.join(names)}")
    say(f"Left over: {counted(extraction.tally.left_over, 'sample')} in no segment")
    if short := sum(source.samples < extraction.settings.length for source in inputs.sources):
        say(f"Shorter than a segment: {counted(short, 'file')}")
    if inputs.other_files:
        say(f"Skipped: {counted(inputs.other_files, 'file')} of other kinds; name one to read it")
    say(f"Device: {extraction.ran_on}")
    if extraction.reused_rows:
        say(f"Reused: {counted(extraction.reused_rows, 'row')} from an earlier run")
    speed = (rows - extraction.reused_rows) / seconds
    decimals = 0 if speed >= 10 else 2
    say(f"Speed: {speed:,.{decimals}f} segments/s ({seconds:.1f} s, start-up included)")
