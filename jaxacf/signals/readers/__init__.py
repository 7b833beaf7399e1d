"""Opening a file of any supported kind as a source."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from jaxacf.signals.sources import Reading, Source, file_version, path_text

_AUDIO = "aif aifc aiff au caf flac mp3 nist oga ogg opus rf64 sph w64 wav wave"
# In a folder only the first of these kinds that is present is read. The rest are notes and labels.
KINDS = (
    {f".{suffix}": "audio" for suffix in _AUDIO.split()} | {".npy": "arrays"},
    {".npz": "containers", ".mat": "containers", ".parquet": "parquet"},
    dict.fromkeys((".csv", ".tsv", ".txt"), "text.layout"),
)
_READERS = {suffix: reader for kind in KINDS for suffix, reader in kind.items()}


def open_file(path: Path, reading: Reading) -> Source:
    """Find a file's signal. Raises OSError or ValueError where there is none."""
    if path.stat().st_size == 0 or not path.is_file():
        raise ValueError("the file is empty" if path.is_file() else "not a regular file")
    # Each reader's library loads only when it is needed. libsndfile goes by content, not by name.
    reader = import_module(f"{__name__}.{_READERS.get(path.suffix.lower(), 'audio')}")
    # The path is made absolute for workers that run in another folder.
    source = reader.open_source(path_text(path), path.absolute(), reading)
    return replace(source, version=file_version(path))
