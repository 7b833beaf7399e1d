"""Time and peak memory of the command as its input grows tenfold. It writes 2 GB of files."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import soundfile

RATE = 16_000
NOISE = np.random.default_rng(0).normal(0, 0.1, 60 * RATE)


def hours_of_audio(folder: Path, hours: int) -> Path:
    """One long WAV file."""
    with soundfile.SoundFile(folder / "long.wav", "w", RATE, 1) as sound:
        for _ in range(60 * hours):
            sound.write(NOISE)
    return folder / "long.wav"


def short_files(folder: Path, count: int) -> Path:
    """WAV files of about a quarter of a second."""
    for index in range(count):
        soundfile.write(folder / f"{index}.wav", NOISE[: 3000 + index % 2000], RATE)
    return folder


def csv_rows(folder: Path, rows: int) -> Path:
    """A time and a signal, written in parts so that this process stays smaller than the command."""
    schema = pa.schema({"time": pa.float64(), "x": pa.float64()})
    with pyarrow.csv.CSVWriter(folder / "table.csv", schema) as writer:
        for start in range(0, rows, 10**5):
            writer.write(
                pa.table(
                    [np.arange(start, start + 10**5) / RATE, NOISE[: 10**5].round(6)], schema=schema
                )
            )
    return folder / "table.csv"


def measure(source: Path, output: Path) -> str:
    """Seconds and peak megabytes."""
    options = ["--length=256", "--order=12", "--method=circular"]
    start = time.perf_counter()
    command = [sys.executable, "-m", "jaxacf", "extract", source, "-o", output, *options]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise RuntimeError(f"the command failed on {source}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    """Print the results as Markdown."""
    print("| Input | Usual | Ten times that |\n|---|---|---|")
    for name, make, usual in [
        ("1 hour of 16 kHz audio", hours_of_audio, 1),
        ("3,000 short files", short_files, 3000),
        ("a CSV of a million rows", csv_rows, 10**6),
    ]:
        results = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as scratch:
                source, output = make(Path(scratch), size), Path(scratch, "features.parquet")
                if not results:
                    measure(source, output)  # This fills the compilation cache.
                results.append(measure(source, output))
        print(f"| {name} | {' | '.join(results)} |", flush=True)


if __name__ == "__main__":
    main()
