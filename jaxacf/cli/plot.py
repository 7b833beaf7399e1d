"""`jaxacf plot`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jaxacf.cli.console import cache_compilations, plain_errors, progress_bar, say
from jaxacf.cli.device import computing_on
from jaxacf.cli.options import Channel, Device
from jaxacf.cli.reading import reads_signals

if TYPE_CHECKING:
    from jaxacf.signals.reading import Reading

_AUTOMATIC = "chosen from the signal"


@reads_signals
def plot(
    file: Annotated[
        Path,
        Argument(help="A signal file, or a table or dataset from jaxacf extract.", readable=False),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="A .png, .pdf or .svg file.",
            show_default="NAME-plot.png, in this folder",
            readable=False,
        ),
    ] = None,
    length: Annotated[
        int | None, Option(help="Samples per segment.", show_default=_AUTOMATIC)
    ] = None,
    order: Annotated[int | None, Option(help="The AR order.", show_default=_AUTOMATIC)] = None,
    channel: Channel = None,
    source: Annotated[
        str | None,
        Option(metavar="NAME", help="Which source or series to draw.", show_default="the first"),
    ] = None,
    start: Annotated[
        float | None, Option(help="Where to begin: in seconds, or in samples if the time axis is.")
    ] = None,
    end: Annotated[float | None, Option(help="Where to stop, likewise.")] = None,
    frequency_scale: Annotated[
        str, Option(help="linear, log, or auto, which is log where the power lies low in the band.")
    ] = "auto",
    device: Device = "auto",
    *,
    reading: "Reading",
) -> None:
    """Draw a signal or a feature table: its waveform or level, AR spectrogram and log J."""
    # A picture's thousand segments are not worth a GPU's start.
    with plain_errors(), computing_on(device, rows=1):
        from jaxacf.plots.choices import Choices
        from jaxacf.plots.files import check_picture, save_picture
        from jaxacf.plots.overview import overview_of
        from jaxacf.plots.panels import check_frequency_scale
        from jaxacf.plots.signals import overview_figure

        check_frequency_scale(frequency_scale)
        picture = output or Path(f"{file.absolute().stem}-plot.png")
        check_picture(picture, [file], "plot", named=bool(output))
        cache_compilations()
        choices = Choices(length, order, channel, source, start, end)
        found = overview_of(file, choices, reading, progress_bar)
        save_picture(overview_figure(found, frequency_scale), picture, "plot")
    say(f"Drew {found.title} at length {found.length} and order {found.order}")
    if source is None and found.sources > 1:
        say(f"It is the first of {found.sources:,} sources; choose another with --source")
    if channel is None and found.channels > 1:
        say(f"It is the first of {found.channels:,} channels; choose another with --channel")
    say(f"Saved {picture}")
