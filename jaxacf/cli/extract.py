"""`jaxacf extract`."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jaxacf.cli.console import FAILED, cache_compilations, counted, plain_errors, progress_bar, say
from jaxacf.cli.options import Decimal, Signal, TimeAxis

if TYPE_CHECKING:
    from jaxacf.batch.extraction import Extraction
    from jaxacf.batch.table import Columns


def extract(
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT", help="Audio, .npy and text files, and folders.", readable=False),
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="The table: .parquet, .csv or .npz.", readable=False)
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
    time_axis: TimeAxis = None,
    sample_rate: Annotated[
        float | None, Option(help="The rate to record for .npy and text files, in hertz.")
    ] = None,
    signal: Signal = None,
    decimal: Decimal = None,
    allow_mixed_rates: Annotated[
        bool, Option("--allow-mixed-rates", help="Accept inputs at different sample rates.")
    ] = False,
    device: Annotated[str, Option(help="cpu, gpu, or auto for the GPU if JAX has one.")] = "auto",
) -> None:
    """Write each segment's ACF, AR model and log J to a table."""
    with plain_errors():
        started = time.perf_counter()
        from jaxacf.batch.destination import check_destination
        from jaxacf.batch.extraction import Extraction
        from jaxacf.batch.settings import check_reading, check_settings
        from jaxacf.batch.storage import format_of, write_features

        settings = check_settings(
            length=length,
            order=order,
            hop=hop,
            method=method,
            correction=correction,
            window=window,
            remove_dc=remove_dc,
            columns=",".join(columns) if columns else None,
            reading=check_reading(time_axis, sample_rate, signal, decimal),
            allow_mixed_rates=allow_mixed_rates,
        )
        format_of(output)
        check_destination(output, inputs)
        cache_compilations()
        extraction = Extraction(inputs, settings, device)
        check_destination(output, extraction.inputs.paths)
        with progress_bar(extraction.expected_rows) as advance:
            write_features(output, _advancing(extraction, advance), extraction.stored_settings)

    _summarise(extraction, output, time.perf_counter() - started)
    for failure in extraction.inputs.failures:
        say(f"could not read {failure}", error=True)
    if extraction.inputs.failures:
        raise typer.Exit(FAILED)


def _advancing(extraction: "Extraction", advance: Callable[[int], None]) -> Iterator["Columns"]:
    for rows in extraction:
        advance(len(rows["status"]))
        yield rows


def _summarise(extraction: "Extraction", output: Path, seconds: float) -> None:
    from jaxacf.numerics.status import Status

    inputs, rows = extraction.inputs, extraction.statuses.total()
    say(f"Wrote {counted(rows, 'row')} from {counted(len(inputs.sources), 'file')} to {output}")
    for status in Status:
        if count := extraction.statuses[name := status.name.lower()]:
            say(f"  {name}: {count:,}" + (f" ({status.message})" if status else ""))
    for names in sorted({source.channel_names for source in inputs.sources} - {()})[:5]:
        say(f"Read as the signal: column {', '.join(names)}")
    say(f"Left over: {counted(extraction.left_over, 'sample')} in no segment")
    if short := sum(source.samples < extraction.settings.length for source in inputs.sources):
        say(f"Shorter than a segment: {counted(short, 'file')}")
    if inputs.other_files:
        say(f"Skipped: {counted(inputs.other_files, 'file')} of other kinds")
    say(f"Device: {extraction.workers}")
    speed = rows / seconds
    decimals = 0 if speed >= 10 else 2
    say(f"Speed: {speed:,.{decimals}f} segments/s ({seconds:.1f} s, start-up included)")
