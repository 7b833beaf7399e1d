"""`jaxacf demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxacf.cli.console import cache_compilations, plain_errors, say


def demo(
    output: Annotated[Path, Option("--output", "-o", help="Where to save the picture.")] = Path(
        "jaxacf-demo.png"
    ),
) -> None:
    """Make a speech-like signal, extract its features and save a picture of them."""
    with plain_errors():
        from jaxacf.batch.extraction import extract
        from jaxacf.experiments.signals import SAMPLE_RATE, speech_like
        from jaxacf.plots.signals import feature_figure

        cache_compilations()
        signal = speech_like(2 * SAMPLE_RATE, seed=0)
        table = extract(signal, length=256, order=12, hop=64, sample_rate=SAMPLE_RATE)
        feature_figure(signal, table).savefig(output, dpi=130)
    ok = (table["status"] == "ok").sum()
    say(f"Extracted {table.num_rows} segments of a synthetic signal, {ok} of them ok")
    say(f"Saved {output}")
    say("For your own files: jaxacf extract FOLDER -o features.parquet --length 256 --order 12")
