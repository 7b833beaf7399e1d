"""`jaxacf train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxacf.cli.console import cache_compilations, counted, plain_errors, say
from jaxacf.cli.device import computing_on
from jaxacf.cli.options import (
    Channel,
    Device,
    Inputs,
    Lengths,
    Orders,
    resolution_options,
)
from jaxacf.cli.reading import reads_signals

if TYPE_CHECKING:
    from jaxacf.signals.reading import Reading


@reads_signals
def train(
    inputs: Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The model, as .npz.", readable=False)],
    labels: Annotated[
        Path | None,
        Option(help="A table with the columns file and label.", show_default="each file's folder"),
    ] = None,
    lengths: Lengths = "64,128,256",
    orders: Orders = None,
    states: Annotated[int, Option(help="More than 1 gives each class an HMM.", min=1, max=256)] = 1,
    components: Annotated[
        int | None,
        Option(
            help="The most Gaussians in a mixture.",
            min=1,
            max=256,
            show_default="8, or 2 in an HMM",
        ),
    ] = None,
    method: Annotated[str, Option(help="ar, white, circular or ml.")] = "ml",
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="For the mixtures' starts.")] = 0,
    channel: Channel = None,
    device: Device = "auto",
    *,
    reading: "Reading",
) -> None:
    """Train a classifier in which each class has its own segment length and order."""
    with plain_errors(), computing_on(device):
        options = resolution_options(lengths, orders)
        options.update(method=method, random_state=seed)
        from jaxacf.models.classifier import ClassSpecificClassifier
        from jaxacf.models.frames import segment_count
        from jaxacf.models.hmm import MultiResolutionHMM
        from jaxacf.models.labels import check_conditions, conditions_of, labels_of
        from jaxacf.models.storage import save_model
        from jaxacf.signals.inputs import open_inputs
        from jaxacf.signals.series import whole_channel
        from jaxacf.tables.destination import check_destination, check_found_files

        if output.suffix.lower() != ".npz":
            raise ValueError(f"{output} must end in .npz")
        check_destination(output, [*inputs, labels] if labels else inputs)
        found = open_inputs(inputs, reading)
        check_found_files(output, found.files, "train")
        # A model trained on part of the data would look like any other, so every file must be good.
        for failure in found.failures:
            raise ValueError(f"could not read {failure}")
        labelled = [
            pair for pair in zip(found.sources, labels_of(found, labels), strict=True) if pair[1]
        ]
        if len({label for _, label in labelled}) < 2:
            raise ValueError(
                "there must be two classes or more; give each a folder, or pass --labels"
            )
        first, signals = labelled[0][0], []
        rate, scaling = conditions_of(first)
        for source, _ in labelled:
            try:
                check_conditions(source, rate, scaling, first.name)
                signals.append(whole_channel(source, channel))
            except (OSError, ValueError) as error:
                raise ValueError(f"could not use {source.name}: {error}") from None

        cache_compilations()
        if states > 1:
            hmm = MultiResolutionHMM(states, components=components or 2, ordered=True, **options)
            classifier = ClassSpecificClassifier(hmm=hmm)
        else:
            classifier = ClassSpecificClassifier(components=components or 8, **options)
        with computing_on(device, segment_count(sum(map(len, signals)), options["lengths"])):
            classifier.fit(signals, [label for _, label in labelled])
        save_model(output, classifier, sample_rate=rate, scaling=scaling)

    say(f"Wrote {len(classifier.classes_)} classes from {len(signals):,} files to {output}")
    for label, pairs in classifier.resolutions_.items():
        say(
            f"  {label}: " + "; ".join(f"length {length}, order {order}" for length, order in pairs)
        )
    if unlabelled := len(found.sources) - len(signals):
        say(f"Left out: {counted(unlabelled, 'file')} with no row in {labels}")
