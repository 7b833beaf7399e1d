"""`jaxacf segment`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from jaxacf.cli.console import cache_compilations, counted, plain_errors, progress_bar, say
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
    import numpy as np

    from jaxacf.models.classifier import ClassSpecificClassifier
    from jaxacf.models.front_end import FrontEnd
    from jaxacf.signals.reading import Reading
    from jaxacf.signals.sources import Source

_MOST_TRAINING_ROWS = 2**15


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
    method: Annotated[str, Option(help="ar, white, circular or ml, to learn with.")] = "circular",
    min_duration: Annotated[
        float,
        Option(help="The shortest stretch, in seconds, or samples if the rate is unknown.", min=0),
    ] = 0,
    channel: Channel = None,
    device: Device = "auto",
    *,
    reading: "Reading",
) -> None:
    """Split a signal into stretches of one hidden state, and draw them over its spectrogram."""
    with plain_errors(), computing_on(device):
        options = resolution_options(lengths, orders)
        import numpy as np

        from jaxacf.models.evidence import weigh
        from jaxacf.models.frames import make_frames, segment_count
        from jaxacf.models.hmm import MultiResolutionHMM
        from jaxacf.models.stretches import find_stretches
        from jaxacf.plots.signals import segmentation_figure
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
        saved = _load_classifier(model) if model else None
        hmm = MultiResolutionHMM(states, **options, method=method)
        resolutions = [own.resolutions for own in saved.models_] if saved else [hmm.resolutions()]
        source, samples = _read(file, reading, saved.front_end_ if saved else None, channel)
        rate = None if math.isnan(source.sample_rate) else source.sample_rate

        cache_compilations()
        distinct = set[Any]().union(*resolutions)
        with computing_on(device, segment_count(len(samples), (r.length for r in distinct))):
            with progress_bar(len(samples) * len(distinct), "Features") as advance:
                method = saved.method_ if saved else method
                frames = make_frames([samples], resolutions, method, advance)
            if not len(frames.owners):
                raise ValueError(f"{file} is silent, or shorter than a segment")
            with progress_bar(2, "States") as advance:
                if saved:
                    best = weigh(saved.models_, frames, 1).log_likelihoods.argmax()
                    chosen = saved.models_[best]
                else:
                    chosen = hmm.fit_frames(frames.spread_sample(_MOST_TRAINING_ROWS)).model_
                advance(1)
                # Rounding first keeps a product such as 0.07 * 100 from gaining a sample.
                least = math.ceil(round(min(min_duration * (rate or 1), source.samples), 6))
                ratio = len(samples) / source.samples
                stretches = find_stretches(chosen, frames, np.isfinite(samples), least, ratio)
                advance(1)

        seconds = (
            {"start_seconds": stretches.start / rate, "end_seconds": stretches.end / rate}
            if rate
            else {}
        )
        start, end = np.rint(np.array(stretches[:2]) * ratio).astype(int)
        with replacing(picture) as partial:
            drawn = stretches._replace(start=start, end=end)
            figure = segmentation_figure(samples, rate and rate * ratio, drawn)
            figure.savefig(partial, format="png", dpi=130, metadata=signature("segment"))
            write_csv(output, stretches._asdict() | seconds)

    by = f", by the model of class {saved.classes_[best]}" if saved else ""
    say(f"Wrote {counted(len(stretches.state), 'segment')} to {output} and {picture}{by}")
    if len(chosen.transitions.start) == 1:
        remedy = "train one with jaxacf train --states" if saved else "raise --states"
        say(f"The model has only one state, so only silence divides the signal; {remedy}")


def _load_classifier(path: Path) -> "ClassSpecificClassifier":
    from jaxacf.models.classifier import ClassSpecificClassifier
    from jaxacf.models.storage import load_model

    if not isinstance(classifier := load_model(path)[0], ClassSpecificClassifier):
        raise ValueError(
            f"{path} has no hidden states; use jaxacf classify --window for its timeline, "
            "or make a model with jaxacf train --states"
        )
    return classifier


def _read(
    file: Path, reading: "Reading", stored: "FrontEnd | None", channel: int | None
) -> "tuple[Source, np.ndarray]":
    """The file, and its one channel after a model's front end or the default one."""
    from jaxacf.models.front_end import FrontEnd
    from jaxacf.signals.series import only_source
    from jaxacf.signals.sources import cause_of

    front_end = stored or FrontEnd()
    if channel is not None:
        front_end = replace(front_end, channel=channel)
    try:
        source = only_source(file, reading)
        if source.channels > 1 and front_end.channel is None:
            raise ValueError(f"it has {source.channels} channels; choose one with --channel")
        front_end.check(source)
    except (OSError, ValueError) as error:
        raise ValueError(f"could not use {file}: {cause_of(error)}") from None
    return source, front_end.whole(source).samples[0]
