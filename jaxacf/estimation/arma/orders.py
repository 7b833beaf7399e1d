"""ARMA fits of one series at many orders."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxacf.estimation.arma.fit import ARMAFit, check_fit, fit_coefficients
from jaxacf.numerics.arguments import real_series, require_float64


def fit_arma_orders(
    x: Float[ArrayLike, "*batch length"],
    ar_orders: Iterable[int],
    ma_orders: Iterable[int] = (0,),
    *,
    fit_mean: bool = True,
) -> dict[tuple[int, int], ARMAFit]:
    """`fit_arma` for every pair of orders, with one compilation for them all.

    >>> x = jaxacf.simulate_arma(jax.random.key(0), 500, ar=[0.9, -0.5])
    >>> fits = jaxacf.fit_arma_orders(x, range(5))
    >>> min(fits, key=lambda orders: fits[orders].bic)
    (2, 0)
    """
    require_float64("jaxacf.fit_arma_orders")
    series, ma_orders = real_series(x, "x"), list(ma_orders)
    pairs = [check_fit(series.shape[-1], p, q, fit_mean) for p in ar_orders for q in ma_orders]
    if not pairs:
        raise ValueError("there must be at least one AR order and one MA order")
    most_ar, most_ma = np.max(pairs, axis=0).tolist()
    free = np.array(
        [np.r_[np.arange(most_ar) < p, np.arange(most_ma) < q] for p, q in pairs], float
    )
    batch = (*series.shape[:-1], len(pairs))
    together = fit_coefficients(
        jnp.broadcast_to(series[..., None, :], (*batch, series.shape[-1])),
        jnp.broadcast_to(free, (*batch, free.shape[-1])),
        most_ar,
        bool(fit_mean),
    )

    @jax.jit  # Slices of so many sizes would otherwise each be compiled alone.
    def separate(together: ARMAFit) -> list[ARMAFit]:
        fits = []
        for index, (p, q) in enumerate(pairs):
            fit = ARMAFit._make(jnp.take(part, index, axis=len(batch) - 1) for part in together)
            kept = np.r_[free[index] == 1, [True] * (1 + bool(fit_mean))]
            errors = fit.observed_standard_errors[..., kept]
            fits.append(
                fit._replace(
                    ar=fit.ar[..., :p], ma=fit.ma[..., :q], observed_standard_errors=errors
                )
            )
        return fits

    return dict(zip(pairs, separate(together), strict=True))
