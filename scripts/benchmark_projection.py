"""The part of the benchmark that times the other densities, the stages and synthesis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from timing import microseconds, timed

import jaxacf


def compare_projection(cut: Callable[[int], np.ndarray]) -> None:
    """Each function on one short segment, and on batches at two shapes."""
    inputs = [(cut(64)[:1], 4), (cut(256), 12), (cut(1024), 32)]
    columns = [dict(_time_jobs(segments, order)) for segments, order in inputs]
    print("\n| Job, µs per segment | one at (64, 4) | (256, 12) | (1024, 32) |\n|---|---|---|---|")
    for job in columns[0]:
        print(f"| {job} | {' | '.join(column.get(job, '') for column in columns)} |")


def _time_jobs(segments: np.ndarray, order: int) -> list[tuple[str, str]]:
    length = segments.shape[1]
    x = jax.device_put(segments[:: len(segments) * length // 2**21 + 1] / segments.std())
    acf, circular = (jaxacf.autocorrelation(x, order, circular=c) for c in (False, True))
    spectrum = jaxacf.power_spectrum(x).spectrum
    to_acf = partial(jaxacf.project_spectrum, order=order, length=length)
    stages = jaxacf.chain(jaxacf.power_spectrum, to_acf, jaxacf.acf_to_lar)
    synthesize = partial(jaxacf.synthesize, jax.random.key(0), length=length)
    few = 2**16 // length

    def project(method: str, **options: Any) -> Callable[[Any], Any]:
        return partial(jaxacf.project, order=order, method=method, **options)

    jobs = [
        ("`project`, `ar`", project("ar"), x),
        ("`project`, `circular`", project("circular"), x),
        ("`project`, `ar`, corrected", project("ar", correction=True), x[:few]),
        ("`project`, `circular`, corrected", project("circular", correction=True), x),
        ("`project_circular_clt`", partial(jaxacf.project_circular_clt, order=order), x),
        ("`project_circular_ml`", partial(jaxacf.project_circular_ml, order=order), x),
        ("`power_spectrum`", jaxacf.power_spectrum, x),
        ("`project_spectrum`", to_acf, spectrum),
        (
            "`maximum_entropy_spectrum`",
            partial(jaxacf.maximum_entropy_spectrum, length=length),
            circular,
        ),
        ("`chain`: spectrum, ACF, log area ratios", stages, x),
        ("`acf_to_reflection`", jaxacf.acf_to_reflection, acf),
        ("`reflection_to_lar`", jaxacf.reflection_to_lar, jaxacf.acf_to_reflection(acf).reflection),
        ("`invertible`, under `jit`", jax.jit(jaxacf.invertible(jnp.arcsinh)), acf),
        (
            "`segment`, `hanning-3`",
            partial(jaxacf.segment, length=length // 3 * 3, window="hanning-3"),
            x,
        ),
        ("`synthesize`, `ar`", partial(synthesize, method="ar"), acf[:few]),
        ("`synthesize`, `circular`", partial(synthesize, method="circular"), circular[:few]),
    ]
    if length <= 256:
        noise = jaxacf.autocorrelation(np.random.default_rng(0).normal(size=x[:8].shape), order)
        dense = partial(jaxacf.quadratic_logpdf, forms=jaxacf.acf_forms(length, order))
        jobs.append(("`quadratic_logpdf`, white noise", dense, noise))
    return [
        (job, microseconds(timed(partial(function, rows), repeats=3)[0] / len(rows)))
        for job, function, rows in jobs
    ]
