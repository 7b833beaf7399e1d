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
        from matplotlib.backend_bases import FigureCanvasBase

        from jaxacf.batch.extraction import extract
        from jaxacf.experiments.signals import SAMPLE_RATE, speech_like
        from jaxacf.plots.signals import feature_figure
        from jaxacf.tables.authorship import signature
        from jaxacf.tables.destination import check_destination, check_side_output, replacing

        if output:
            check_destination(output, [])
        else:
            check_side_output(output := Path(_PICTURE), [], "demo")
        kind = output.suffix.lower().removeprefix(".") or "png"
        if kind not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"{output} must end in .png, .pdf, .svg or another kind of picture")
        cache_compilations()
        signal = speech_like(2 * SAMPLE_RATE, seed=0)
        table = extract(signal, length=256, order=12, hop=64, sample_rate=SAMPLE_RATE)
        signed = signature("demo") if kind == "png" else None
        with replacing(output) as partial:
            feature_figure(signal, table).savefig(partial, format=kind, dpi=130, metadata=signed)
    ok = (table["status"] == "ok").sum()
    say(f"Extracted {table.num_rows} segments of a synthetic signal, {ok} of them ok")
    say(f"Saved {output}")
    say("For your own files: jaxacf extract FOLDER -o features.parquet --length 256 --order 12")
