"""The configs that come with jaxacf."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout has them beside it.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def find_config(named: Path) -> Path:
    """The file of this name, or else the shipped config."""
    shipped = {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}
    if named.is_file():
        return named.absolute()
    if (name := str(named).removesuffix(".toml")) in shipped:
        return shipped[name]
    raise ValueError(f"there is no file {named}; the shipped configs are {', '.join(shipped)}")


def copy_configs(folder: Path) -> list[Path]:
    """Copy those that the folder lacks, and return them."""
    folder.mkdir(parents=True, exist_ok=True)
    originals = sorted([*FOLDER.glob("*.toml"), *FOLDER.glob("*.py")])
    missing = [path for path in originals if not os.path.lexists(folder / path.name)]
    for path in missing:
        (folder / path.name).write_bytes(path.read_bytes())
    return missing
