"""Saving a command's picture, under the rules of `jaxacf.tables.destination`."""

import warnings
from collections.abc import Iterable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from jaxacf.tables.authorship import signature
from jaxacf.tables.destination import check_destination, check_side_output, replacing

_SIGNED = ("png", "pdf", "svg")


def check_picture(path: Path, inputs: Iterable[Path], command: str, *, named: bool = True) -> None:
    """Refuse a picture that cannot be saved, before any work.

    One that the user has not `named` replaces only an earlier picture by this command.
    """
    if named:
        check_destination(path, inputs)
    else:
        check_side_output(path, inputs, command)
    if _kind(path) not in FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}:  # needs TeX
        raise ValueError(f"{path} must end in .png, .pdf, .svg or another kind of picture")


def save_picture(figure: Figure, path: Path, command: str) -> None:
    """Write the picture in one step, signed as this command's."""
    kind = _kind(path)
    signed = signature(command) if kind in _SIGNED else None
    # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    with replacing(path) as partial, rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        # A name may be in any script. A letter that the font lacks is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(partial, format=kind, dpi=130, metadata=signed)


def _kind(path: Path) -> str:
    return path.suffix.lower().removeprefix(".") or "png"
