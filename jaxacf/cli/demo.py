"""`jaxacf demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxacf.cli.console import cache_compilations, plain_errors, say
from jaxacf.cli.device import computing_on
from jaxacf.cli.options import Device

_PICTURE = "jaxacf-demo.png"


def demo(
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Where to save the picture.",
            show_default=_PICTURE,
            readable=False,
        ),
    ] = None,
    device: Device = "auto",
) -> None:
    """Make a speech-like signal, extract its features and save a picture of them."""
    # Its few hundred segments are not worth a GPU's start.
    with plain_errors(), computing_on(device, rows=1):
        from jaxacf.experiments.signals import SAMPLE_RATE, speech_like
        from jaxacf.plots.choices import Choices
        from jaxacf.plots.files import check_picture, save_picture
        from jaxacf.plots.overview import overview_of
        from jaxacf.plots.signals import overview_figure
        from jaxacf.signals.reading import check_reading

        picture = output or Path(_PICTURE)
        check_picture(picture, [], "demo", named=bool(output))
        cache_compilations()
        signal = speech_like(2 * SAMPLE_RATE, seed=0)
        found = overview_of(signal, Choices(256, 12), check_reading(sample_rate=SAMPLE_RATE))
        save_picture(overview_figure(found, "linear"), picture, "demo")
    ok = (found.status == "ok").sum()
    say(f"Extracted {len(found.status)} segments of a synthetic signal, {ok} of them ok")
    say(f"Saved {picture}")
    say("For this picture of your own file: jaxacf plot FILE")
    say(
        "For a table of features: jaxacf extract FOLDER -o features.parquet --length 256 --order 12"
    )
