"""Options that several commands share."""

from typing import Annotated

from typer import Option

TimeAxis = Annotated[int | None, Option(help="Which axis of a 2-D array is time: 0 or 1.")]
Signal = Annotated[
    list[str] | None,
    Option(
        help="The column or variable to read, by name or by position from 1.",
        show_default="its one signal",
    ),
]
Decimal = Annotated[
    str | None, Option(help="The decimal mark in text, . or , where the file leaves it in doubt.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(help="cpu, gpu, or auto for the GPUs if JAX has any.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]
