"""Drawing signals that have a given ACF."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxacf.numerics.arguments import order_below, real_series, require_float64, whole_number
from jaxacf.numerics.status import Status, first_cause, flag, nan_unless_ok, where_rows
from jaxacf.projection.acf_basis import fit_basis
from jaxacf.projection.level_set import draw_on_surface
from jaxacf.projection.methods import SADDLEPOINT_METHODS, check_method
from jaxacf.projection.surfaces import circular_surface, linear_surface
from jaxacf.runtime import sizes
from jaxacf.runtime.dispatch import run_rows
from jaxacf.runtime.programs import run
from jaxacf.runtime.tiles import map_tiles
from jaxacf.series.acf import biased_acf
from jaxacf.series.autoregression import split_power

_MATCH = 1e-9  # of lag 0


class Synthesis(NamedTuple):
    """Signals. An ACF of zeros gives silence, and any other flagged row is NaN."""

    signal: Float[Array, "*batch length"]
    status: Int[Array, "*batch"]


def synthesize(
    key: PRNGKeyArray,
    acf: Float[ArrayLike, "*batch lags"],
    length: int,
    *,
    method: str = "ar",
    reference: Float[ArrayLike, "*#batch lags"] | None = None,
    steps: int = 40,
) -> Synthesis:
    """Draw signals from p(x | r, H), so that each has the ACF r to 1e-9 of its lag 0.

    With r drawn from g, these are draws from the projected density J g. An ACF that no signal of
    this length has gets the status `OUTSIDE_SUPPORT`. This needs JAX's float64 mode, and it has no
    derivatives.

    Args:
        key: A JAX random key.
        acf: r, at lags 0..P.
        length: The number of samples.
        method: "ar", "white" or "circular", as in `project`.
        reference: For "ar", the ACF of the AR process H, at the same lags. The default is r.
        steps: The length of each signal's Markov chain.

    >>> result = jaxacf.synthesize(jax.random.key(0), [2.0, 0.5], 64, method="circular")
    >>> print(jaxacf.autocorrelation(result.signal, 1, circular=True).round(9))
    [2.  0.5]
    """
    require_float64("jaxacf.synthesize")
    lags, length = real_series(acf, "acf"), whole_number(length, "length", minimum=1)
    check_method(method, length, order_below(lags.shape[-1] - 1, length), among=SADDLEPOINT_METHODS)
    if reference is not None and method != "ar":
        raise ValueError('reference is the ACF of an AR process, so it needs method="ar"')
    model = lags if reference is None else real_series(reference, "reference")
    if model.shape[-1] != lags.shape[-1]:
        raise ValueError(f"reference must have acf's {lags.shape[-1]} lags, not {model.shape[-1]}")
    # Each row has its own seed, so that its signal does not depend on the other rows.
    seeds = run(_seeds, key, batch=np.broadcast_shapes(lags.shape, model.shape)[:-1])
    options = {"length": length, "method": method, "steps": whole_number(steps, "steps", minimum=0)}
    work = sizes.synthesis(length, lags.shape[-1])
    return run_rows(_synthesize, work, lags, model, seeds, **options)


def _seeds(key: PRNGKeyArray, batch: tuple[int, ...]) -> UInt32[Array, "*batch 2"]:
    return jax.random.bits(key, (*batch, 2), jnp.uint32)


def _synthesize(
    acf: Float[Array, "*batch lags"],
    reference: Float[Array, "*batch lags"],
    seeds: UInt32[Array, "*batch 2"],
    length: int,
    method: str,
    steps: int,
) -> Synthesis:
    acf, reference = jnp.broadcast_arrays(acf, reference)
    correlation, power, status = split_power(acf.astype(float))
    model, model_power, model_status = split_power(reference.astype(float))
    status = first_cause(status, model_status)
    tile = sizes.synthesis(length, acf.shape[-1]).tile
    inputs = correlation, model, (model_power / power)[..., None], seeds
    unit, found = map_tiles(partial(_draw_tile, length, method, steps), tile, *inputs)
    status = first_cause(status, found)
    signal = nan_unless_ok(status, unit * jnp.sqrt(power)[..., None])
    return Synthesis(where_rows((acf != 0).any(axis=-1), signal, 0), status)


def _draw_tile(
    length: int,
    method: str,
    steps: int,
    correlation: Float[Array, "lags tile"],
    reference: Float[Array, "lags tile"],
    reference_power: Float[Array, "1 tile"],
    seeds: UInt32[Array, "2 tile"],
) -> tuple[Float[Array, "length tile"], Int[Array, " tile"]]:
    basis, model = fit_basis(correlation), fit_basis(reference)
    model = model._replace(variance=model.variance * reference_power[0])
    if method == "circular":
        surface, to_samples, status = circular_surface(basis, length)
    else:
        surface, to_samples, status = linear_surface(
            basis, model if method == "ar" else None, length
        )
    impossible = (status == Status.BOUNDARY) | (status == Status.NOT_POSITIVE_DEFINITE)
    status = first_cause(flag(Status.OK, impossible, Status.OUTSIDE_SUPPORT), status)
    status = first_cause(status, model.status)

    keys = jax.random.wrap_key_data(seeds.T, impl="threefry2x32")
    signal = to_samples(draw_on_surface(surface, keys, status == Status.OK, length, steps))
    reached = biased_acf(signal, length, len(correlation) - 1, circular=method == "circular")
    missed = ~(abs(reached.T - correlation).max(axis=0) <= _MATCH)
    return signal.T, flag(status, missed, Status.NOT_CONVERGED)
