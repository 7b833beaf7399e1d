"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxacf.cli.console import plain_errors


def _known_device(name: str) -> str:
    with plain_errors():
        if name not in ("auto", "cpu", "gpu"):
            raise ValueError(
                f"--device must be auto, cpu or gpu, not {name!r}; "
                "gpu needs jaxacf's cuda or cuda12 extra"
            )
    return name


Inputs = Annotated[
    list[Path],
    Argument(
        metavar="INPUT",
        help="Signal files, such as audio, arrays and tables, and folders.",
        readable=False,
    ),
]
Channel = Annotated[int | None, Option(help="The channel to use, counted from 0.")]
Lengths = Annotated[str, Option(help="Segment lengths, separated by commas.")]
Orders = Annotated[
    str | None,
    Option(
        help="Orders to choose from; for an HMM, one or one a length.",
        show_default="4,8,12, or 8 in an HMM",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[
    str,
    Option(
        help="cpu, gpu, or auto, which takes the GPUs for work with many rows.",
        callback=_known_device,
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]


def resolution_options(lengths: str, orders: str | None) -> dict[str, Any]:
    """The keywords for a model. With no orders given, it keeps its own default."""
    options = {"lengths": _whole_numbers(lengths, "--lengths")}
    return options | ({"orders": _whole_numbers(orders, "--orders")} if orders else {})


def _whole_numbers(text: str, option: str) -> list[int]:
    """A list such as 64,128."""
    words = text.replace(",", " ").split()
    if not words or not all(map(str.isdecimal, words)):
        raise ValueError(f"{option} takes whole numbers such as 64,128, not {text!r}")
    return list(map(int, words))
