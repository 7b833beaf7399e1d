"""The feature columns of one block of segments."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxacf.batch.settings import Settings
from jaxacf.numerics.rounding import condition_bound, too_predictable
from jaxacf.numerics.status import Status, first_cause, flag, nan_unless_ok
from jaxacf.projection.j_function import project_standardised
from jaxacf.runtime import sizes
from jaxacf.runtime.devices import choose_devices, using
from jaxacf.runtime.dispatch import Workers
from jaxacf.series.acf import standardise
from jaxacf.series.autoregression import ar_log_det, levinson
from jaxacf.series.log_area import acf_to_lar
from jaxacf.series.segmentation import periodic_window
from jaxacf.tables.table import needs_log_j

_STATIC = ("window", "order", "method", "correction", "columns")
_SAMPLES_SIDE_BY_SIDE = 2**24  # about the most that a card works on at a time


def feature_workers(settings: Settings, device: str, rows: float = math.inf) -> Workers:
    """What computes these settings' features on this machine, in a run of so many rows."""
    options = {name: getattr(settings, name) for name in _STATIC}
    return Workers(_features, _work(settings), _devices(settings, device, rows), **options)


def rows_at_once(settings: Settings, device: str, rows: float) -> int:
    """The rows that give one full block to each of those workers' devices."""
    devices = _devices(settings, device, rows)
    with using(devices[0]):
        return len(devices) * _work(settings).block


def _work(settings: Settings) -> sizes.Work:
    with_log_j = needs_log_j(settings.columns, settings.method)
    return sizes.extraction(settings.length, settings.order, settings.method, with_log_j)


def _devices(settings: Settings, device: str, rows: float) -> list[Any]:
    return choose_devices(device, min(rows, _SAMPLES_SIDE_BY_SIDE // settings.length))


def _features(
    samples: Float[Array, "rows length"],
    window: str,
    order: int,
    method: str,
    correction: bool,
    columns: tuple[str, ...],
) -> dict[str, Array]:
    """The named columns and the status. What no column needs is never computed."""
    length = samples.shape[-1]
    samples = samples * periodic_window(window, length)[None]
    segments = standardise(samples, order, circular=method == "circular")
    if with_log_j := needs_log_j(columns, method):
        segments, log_j, status = project_standardised(segments, method, correction)
    # Everything is found at unit power and then moved to the signal's units, in logarithms.
    log_power = 2 * jnp.log(segments.scale)
    model, ratios = levinson(segments.correlation), acf_to_lar(segments.correlation)
    model_status = first_cause(segments.status, model.status)
    features = nan_unless_ok(
        model_status,
        {
            "lar": ratios.lar.at[:, 0].add(log_power),
            "ar": model.ar,
            "noise_variance": model.noise_variance * segments.scale * segments.scale,
            "log_det": ar_log_det(segments.correlation, length) + length * log_power,
        },
    )
    features["acf"] = segments.acf

    if with_log_j:
        features["log_j"] = log_j
        features["log_j_lar"] = log_j + ratios.log_jacobian - (order + 1) * log_power
    elif set(columns) <= {"acf"}:
        status = segments.status
    else:
        imprecise = too_predictable(condition_bound(model.filter.T, model.noise_variance), length)
        status = flag(model_status, imprecise, Status.ILL_CONDITIONED)
    return {name: features[name] for name in columns} | {"status": status}
