"""`jaxacf classify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from jaxacf.cli.console import FAILED, REFUSED, cache_compilations, counted, plain_errors, say
from jaxacf.cli.device import computing_on
from jaxacf.cli.options import Channel, Device, Inputs
from jaxacf.cli.reading import reads_signals

if TYPE_CHECKING:
    from jaxacf.signals.reading import Reading

_BATCH_SAMPLES = 2**22


@reads_signals
def classify(
    model: Annotated[Path, Argument(help="From jaxacf train.", readable=False)],
    inputs: Inputs,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="A .csv table, which adds every class's log-likelihood.",
            readable=False,
        ),
    ] = None,
    channel: Channel = None,
    device: Device = "auto",
    *,
    reading: "Reading",
) -> None:
    """Give each file the most probable class."""
    with plain_errors(), computing_on(device):
        from jaxacf.models.frames import segment_count
        from jaxacf.models.labels import check_conditions
        from jaxacf.models.storage import load_model
        from jaxacf.signals.inputs import open_inputs
        from jaxacf.signals.series import whole_channel
        from jaxacf.tables.destination import check_csv_destination, check_found_files, write_csv

        classifier, rate, scaling = load_model(model)
        found = open_inputs(inputs, reading)
        if output:
            check_csv_destination(output, [model, *inputs])
            check_found_files(output, found.files, "classify")
        cache_compilations()
        rows: list[dict[str, Any]] = []
        waiting: list[tuple[str, Any]] = []

        def decide() -> None:
            scores = classifier.log_likelihoods([samples for _, samples in waiting])
            for (name, _), own, chances in zip(
                waiting, scores, classifier.probabilities(scores), strict=True
            ):
                if not own.any():
                    found.fail(name, "it is silent, or shorter than the model's segments")
                    continue
                row = {"source": name, "label": str(classifier.classes_[chances.argmax()])}
                by_class = zip(classifier.classes_, own, strict=True)
                rows.append(
                    row
                    | {"probability": chances.max()}
                    | {f"log_likelihood_{c}": v for c, v in by_class}
                )
            waiting.clear()

        size, total = 0, sum(source.samples for source in found.sources)
        with computing_on(device, segment_count(total, classifier.lengths_)):
            for source in found.sources:
                try:
                    check_conditions(source, rate, scaling, "the model")
                    waiting.append((source.name, whole_channel(source, channel)))
                except (OSError, ValueError) as error:
                    found.fail(source.name, error)
                if (size := size + source.samples) >= _BATCH_SAMPLES:
                    decide()
                    size = 0
            decide()
        if output and rows:
            write_csv(output, {name: [row[name] for row in rows] for name in rows[0]})

    if output and rows:
        say(f"Wrote {counted(len(rows), 'row')} to {output}")
    for row in [] if output else rows:
        say(f"{row['source']}: {row['label']} ({row['probability']:.3f})")
    for failure in found.failures:
        say(f"could not classify {failure}", error=True)
    if found.failures:
        raise typer.Exit(FAILED if rows else REFUSED)
