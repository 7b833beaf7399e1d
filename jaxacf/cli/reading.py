"""The options of every command that reads signals."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from jaxacf.cli.console import plain_errors


def _option(kind: Any, text: str, *flags: str, **details: Any) -> Any:
    return Annotated[kind, Option(*flags, help=text, rich_help_panel="Reading signals", **details)]


_OPTIONS = {
    "signal": _option(
        list[str] | None,
        "The column, variable or channel to read, by name or by position from 1.",
        metavar="NAME",
        show_default="its one signal",
    ),
    "time": _option(
        str | None,
        "The column that gives each row's time.",
        "--time",
        metavar="COLUMN",
        show_default="found by its name or content",
    ),
    "ignore_time": _option(
        bool, "Take a table's rows as they stand, whatever their times.", "--ignore-time"
    ),
    "by": _option(list[str] | None, "Split a long table into series.", metavar="COLUMN"),
    "missing": _option(list[str] | None, "A value that marks a gap.", metavar="VALUE"),
    "sample_rate": _option(
        str | None,
        "The rate of files that state none, in hertz, or the variable that holds it.",
        metavar="RATE",
    ),
    "sheet": _option(str | None, "The sheet of a workbook, by name or position.", metavar="NAME"),
    "time_axis": _option(int | None, "Which axis of a matrix is time: 0 or 1."),
    "decimal": _option(
        str | None, "The decimal mark in text, . or , where the file leaves it in doubt."
    ),
}


def reads_signals(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options, which reach it checked, as its argument `reading`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        with plain_errors():
            from jaxacf.signals.reading import check_reading

            reading = check_reading(**{name: arguments.pop(name) for name in _OPTIONS})
        command(**arguments, reading=reading)

    # Typer builds a command from its function's signature and annotations.
    own = inspect.signature(command).parameters
    parameters = [parameter for name, parameter in own.items() if name != "reading"]
    parameters += [
        own["reading"].replace(name=name, annotation=annotation, default=None)
        for name, annotation in _OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
