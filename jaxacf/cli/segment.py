"""`jaxacf segment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jaxacf.cli.console import cache_compilations, counted, plain_errors, say
from jaxacf.cli.device import computing_on
from jaxacf.cli.options import (
    Channel,
    Device,
    Lengths,
    Orders,
    resolution_options,
)
from jaxacf.cli.reading import reads_signals

if TYPE_CHECKING:
    from jaxacf.signals.reading import Reading


@reads_signals
def segment(
    file: Annotated[Path, Argument(help="One signal file.", readable=False)],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="A .csv table. Its picture goes beside it, as .png.",
            readable=False,
        ),
    ],
    model: Annotated[
        Path | None,
        Option(
            help="Use the best class's HMM from jaxacf train.",
            show_default="learn from the file",
            readable=False,
        ),
    ] = None,
    states: Annotated[int, Option(help="How many to learn.", min=1, max=256)] = 3,
    lengths: Lengths = "64,128,256",
    orders: Orders = None,
    channel: Channel = None,
    device: Device = "auto",
    *,
    reading: "Reading",
) -> None:
    """Split a signal into stretches of one hidden state, and draw them over its spectrogram."""
    with plain_errors(), computing_on(device):
        options = resolution_options(lengths, orders)
        from jaxacf.models.frames import make_frames, segment_count
        from jaxacf.models.hmm import MultiResolutionHMM, best_segmentation
        from jaxacf.models.labels import check_conditions, conditions_of
        from jaxacf.models.signal_model import log_likelihoods
        from jaxacf.models.storage import load_model
        from jaxacf.plots.signals import segmentation_figure
        from jaxacf.signals.series import only_source, whole_channel
        from jaxacf.signals.sources import cause_of
        from jaxacf.tables.authorship import signature
        from jaxacf.tables.destination import (
            check_csv_destination,
            check_side_output,
            replacing,
            write_csv,
        )

        inputs = [file, model] if model else [file]
        check_csv_destination(output, inputs)
        check_side_output(picture := output.with_suffix(".png"), inputs, "segment")
        saved = load_model(model) if model else None
        try:
            source = only_source(file, reading)
            if saved:
                check_conditions(source, saved.sample_rate, saved.scaling, "the model")
            samples = whole_channel(source, channel)
        except (OSError, ValueError) as error:
            raise ValueError(f"could not use {file}: {cause_of(error)}") from None

        cache_compilations()
        hmm = MultiResolutionHMM(states, **options)
        sizes = saved.classifier.lengths_ if saved else options["lengths"]
        with computing_on(device, segment_count(len(samples), sizes)):
            frames = (
                saved.classifier.frames([samples])
                if saved
                else make_frames([samples], [hmm.resolutions()], hmm.method)
            )
            if not len(frames.owners):
                raise ValueError(f"{file} is silent, or shorter than a segment")
            models = saved.classifier.models_ if saved else [hmm.fit_frames(frames).model_]
            best = max(
                range(len(models)), key=lambda index: log_likelihoods(models[index], frames, 1)[0]
            )
            stretches = best_segmentation(models[best], frames)
        rate = conditions_of(source)[0]
        seconds = (
            {"start_seconds": stretches.start / rate, "end_seconds": stretches.end / rate}
            if rate
            else {}
        )
        with replacing(picture) as partial:
            figure = segmentation_figure(samples, rate, stretches)
            figure.savefig(partial, format="png", dpi=130, metadata=signature("segment"))
            write_csv(output, stretches._asdict() | seconds)

    by = f", by the model of class {saved.classifier.classes_[best]}" if saved else ""
    say(f"Wrote {counted(len(stretches.state), 'segment')} to {output} and {picture}{by}")
