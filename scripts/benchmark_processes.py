"""The part of the benchmark that needs new processes: first results, cores and commands."""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import jax
import numpy as np
from timing import microseconds, python_process, timed

import jaxacf

LENGTH, ORDER = 256, 12
# Each job, and how many segments it is timed on.
JOBS = {
    "`autocorrelation`": (lambda x: jaxacf.autocorrelation(x, ORDER), 2**15),
    "`project`": (lambda x: jaxacf.project(x, ORDER), 2**12),
    "`jit(vmap(project))`": (jax.jit(jax.vmap(lambda x: jaxacf.project(x, ORDER))), 2**12),
    "its gradient": (jax.jit(jax.grad(lambda x: jaxacf.project(x, ORDER).log_j.sum())), 2**11),
    "`project`, corrected": (lambda x: jaxacf.project(x, ORDER, correction=True), 2**9),
    "`project`, `circular`": (lambda x: jaxacf.project(x, ORDER, method="circular"), 2**15),
    "`project`, `ml`": (lambda x: jaxacf.project(x, ORDER, method="ml"), 2**13),
    "`arma_logpdf`, AR(12)": (lambda x: jaxacf.arma_logpdf(x, ar=np.full(ORDER, 0.05)), 2**15),
    "`fit_arma`, AR(12)": (lambda x: jaxacf.fit_arma(x, ORDER), 2**13),
    "`fit_arma`, ARMA(2, 1)": (lambda x: jaxacf.fit_arma(x, 2, 1), 2**12),
    "`synthesize`": (
        lambda x: jaxacf.synthesize(jax.random.key(0), jaxacf.autocorrelation(x, ORDER), LENGTH),
        2**7,
    ),
}
if find_spec("pyarrow"):
    JOBS["`extract`"] = lambda x: jaxacf.extract(x.ravel(), length=LENGTH, order=ORDER), 2**13


def compare_processes(folder: Path, speech: np.ndarray) -> None:
    """Each job in a process of its own, on all the cores and on one, and then the commands."""
    can_confine = jax.default_backend() == "cpu" and hasattr(os, "sched_setaffinity")
    print("\n| Job | Compiling, s | All cores, µs | One core, µs | Ratio |\n|---|---|---|---|---|")
    for name, (_, rows) in JOBS.items():
        x = speech[np.linspace(0, len(speech) - 1, rows).astype(int)]
        every, compiling = _in_new_process(name, x, one_core=False)
        cells = [f"{compiling:.1f}", microseconds(every / rows)]
        if can_confine:
            one, _ = _in_new_process(name, x, one_core=True)
            cells += [microseconds(one / rows), f"{one / every:.2f}"]
        print(f"| {name} | {' | '.join(cells)} |")
    if find_spec("typer") and find_spec("platformdirs"):
        _time_commands(folder, speech)


def _in_new_process(name: str, x: np.ndarray, one_core: bool) -> tuple[float, float]:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(_time_job, name, x, one_core).result()


def _time_job(name: str, x: np.ndarray, one_core: bool) -> tuple[float, float]:
    if one_core:  # XLA sizes its pool, and its threads take this setting, when it first computes.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    return timed(partial(JOBS[name][0], x), repeats=5)


def _time_commands(folder: Path, speech: np.ndarray) -> None:
    print("\n| Command | With an empty cache, s | Again, s | Traces again |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        np.save(scratch / "short.npy", speech[0])
        for label, part in zip("ab", np.array_split(speech[:500], 2), strict=True):
            (scratch / "sounds" / label).mkdir(parents=True)
            np.save(scratch / "sounds" / label / "0.npy", part.ravel())
        shape = f"--length {LENGTH} --order {ORDER}"
        for index, words in enumerate(
            [
                "--help",
                "extract --help",
                f"extract short.npy -o table.parquet {shape}",
                f"extract FOLDER -o table.parquet {shape}",
                "crlb --length 200 --ar 1.2,-0.5 --ma 0.4",
                "fit short.npy -p 12",
                "train sounds -o model.npz",
                "classify model.npz sounds",
            ]
        ):
            arguments = [folder.absolute() if word == "FOLDER" else word for word in words.split()]
            first, *again = (
                python_process(scratch, "-m", "jaxacf", *arguments, cache=f"cache-{index}")
                for _ in range(4)
            )
            warm = np.median([run.seconds for run in again])
            traces = "yes" if any(run.traced for run in again) else "no"
            print(f"| `{words}` | {first.seconds:.2f} | {warm:.2f} | {traces} |")
