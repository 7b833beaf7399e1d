"""Draw a Gaussian vector given the values of some quadratic forms. Rows are on the first axis.

In white coordinates v, the law on the surface has the density exp(-|v|²/2) det(G G')^(-1/2), where
G holds the forms' gradients. A Markov chain turns v toward fresh noise in the tangent space,
returns to the surface along the old normals, and accepts by Metropolis's rule if it can go back.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxacf.numerics.small_matrix import inverse_root
from jaxacf.numerics.status import where_rows

_APPROACH_STEPS = 300
_RETURN_STEPS = 14
_ON_SURFACE = 1e-7  # in standard deviations of the forms
_ACCEPTANCE = 0.6
_WIDEST_TURN = 1.2  # radians


class Surface(NamedTuple):
    """The set where `excess` is zero, for x = colour(v)."""

    colour: Callable[[Float[Array, "rows columns length"]], Array]  # a linear map
    colour_transposed: Callable[[Float[Array, "rows columns length"]], Array]
    excess: Callable[[Float[Array, "rows length"]], Float[Array, "rows forms"]]
    gradients: Callable[[Float[Array, "rows length"]], Float[Array, "rows forms length"]]


class _Place(NamedTuple):
    white: Float[Array, "rows length"]
    signal: Float[Array, "rows length"]
    normals: Float[Array, "rows forms length"]  # orthonormal, in white coordinates
    signal_normals: Float[Array, "rows forms length"]
    units: Float[Array, "rows forms forms"]  # from the excess to distances along the normals
    energy: Float[Array, " rows"]


def draw_on_surface(
    surface: Surface, keys: PRNGKeyArray, wanted: Bool[Array, " rows"], length: int, steps: int
) -> Float[Array, "rows length"]:
    """One x for each key. The caller checks that it is on the surface."""

    def keys_for(index: Any) -> PRNGKeyArray:
        return jax.vmap(jax.random.fold_in, (0, None))(keys, index)

    def move(index: Array, state: tuple[_Place, Array]) -> tuple[_Place, Array]:
        place, turn = state
        place, chance = _move(surface, place, turn, keys_for(index), wanted)
        # Only the first third adapts the turn, so that the rest is one Markov chain.
        adapted = jnp.minimum(turn * jnp.exp(chance - _ACCEPTANCE), _WIDEST_TURN)
        return place, jnp.where(3 * index < steps, adapted, turn)

    start = jax.vmap(partial(jax.random.normal, shape=(length,)))(keys_for(steps))
    place = _approach(surface, start, wanted)
    place, _ = lax.fori_loop(0, steps, move, (place, jnp.full(len(keys), 0.5)))
    return place.signal - _combine(_distance(surface, place, place.signal), place.signal_normals)


def _approach(
    surface: Surface, white: Float[Array, "rows length"], wanted: Bool[Array, " rows"]
) -> _Place:
    """Damped Gauss-Newton steps from a free draw to the surface."""

    def step(state: tuple[int, Array, _Place, Array]) -> tuple[int, Array, _Place, Array]:
        count, white, _, _ = state
        place = _locate(surface, white)
        distance = _distance(surface, place, place.signal)
        size = jnp.linalg.norm(distance, axis=1)
        far = wanted & (size > _ON_SURFACE)
        damped = white - _combine(distance / jnp.maximum(1, size)[:, None], place.normals)
        return count + 1, where_rows(far, damped, white), place, far

    nowhere = jax.tree.map(jnp.zeros_like, jax.eval_shape(partial(_locate, surface), white))
    first = 0, white, nowhere, jnp.ones_like(wanted)
    return lax.while_loop(lambda s: (s[0] < _APPROACH_STEPS) & s[3].any(), step, first)[2]


def _move(
    surface: Surface,
    here: _Place,
    turn: Float[Array, " rows"],
    keys: PRNGKeyArray,
    wanted: Bool[Array, " rows"],
) -> tuple[_Place, Float[Array, " rows"]]:
    """One step of the chain, and the chance that it had of being accepted."""

    def draw(key: PRNGKeyArray) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        return jax.random.normal(first, here.white.shape[1:]), jax.random.uniform(second, (2,))

    noise, uniform = jax.vmap(draw)(keys)
    angle = turn[:, None] * (0.3 + 0.7 * uniform[:, :1])
    cosine, sine = jnp.cos(angle), jnp.sin(angle)

    push = noise - _combine(_components(here.normals, noise), here.normals)
    aim = cosine * here.white + sine * push
    offsets, arrived = _return(surface, here, surface.colour(aim[:, None])[:, 0], cosine, wanted)
    there = _locate(surface, where_rows(arrived, aim + _combine(offsets, here.normals), here.white))

    # The one move from there that could lead back here.
    back = here.white - cosine * there.white
    needed = _components(there.normals, back)
    push_back = (back - _combine(needed, there.normals)) / sine
    aim_back = here.signal - _combine(needed, there.signal_normals)
    found, returned = _return(surface, there, aim_back, cosine, arrived)
    reversible = arrived & returned & (abs(found - needed).max(axis=1) < 1e3 * _ON_SURFACE)

    gain = here.energy - there.energy + jnp.sum(push**2 - push_back**2, axis=1) / 2
    chance = jnp.where(reversible & ~jnp.isnan(gain), jnp.exp(jnp.minimum(gain, 0)), 0)
    return where_rows(uniform[:, 1] < chance, there, here), chance


def _return(
    surface: Surface,
    place: _Place,
    aim: Float[Array, "rows length"],
    cosine: Float[Array, "rows 1"],
    wanted: Bool[Array, " rows"],
) -> tuple[Float[Array, "rows forms"], Bool[Array, " rows"]]:
    """Broyden's method for the offsets along the place's normals that put `aim` on the surface."""

    def distance_at(offsets: Array) -> Array:
        return _distance(surface, place, aim + _combine(offsets, place.signal_normals))

    def far(distance: Array) -> Array:
        return wanted & (abs(distance).max(axis=1) > _ON_SURFACE)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, offsets, distance, inverse = state
        change = -_components(inverse, distance)
        moved = distance_at(offsets + change)
        row = _combine(change, inverse)
        column = _components(inverse, moved) / jnp.sum(row * (moved - distance), 1, keepdims=True)
        updated = offsets + change, moved, inverse - column[:, :, None] * row[:, None]
        return count + 1, *where_rows(far(distance), updated, (offsets, distance, inverse))

    offsets = jnp.zeros(place.normals.shape[:2])
    start = 0, offsets, distance_at(offsets), jnp.eye(offsets.shape[1])[None] / cosine[:, None]
    _, offsets, distance, _ = lax.while_loop(
        lambda state: (state[0] < _RETURN_STEPS) & far(state[2]).any(), step, start
    )
    return offsets, wanted & (abs(distance).max(axis=1) <= _ON_SURFACE)


def _locate(surface: Surface, white: Float[Array, "rows length"]) -> _Place:
    signal = surface.colour(white[:, None])[:, 0]
    gradients = surface.colour_transposed(surface.gradients(signal))
    root, pivots = inverse_root(jnp.einsum("rin,rjn->ijr", gradients, gradients))
    units = root.transpose(2, 1, 0)
    normals = units @ gradients
    energy = (jnp.sum(white**2, axis=1) + jnp.log(pivots).sum(axis=0)) / 2
    return _Place(white, signal, normals, surface.colour(normals), units, energy)


def _distance(surface: Surface, place: _Place, signal: Array) -> Float[Array, "rows forms"]:
    return _components(place.units, surface.excess(signal))


def _components(basis: Float[Array, "rows forms size"], vector: Array) -> Array:
    return jnp.einsum("rin,rn->ri", basis, vector)


def _combine(weights: Float[Array, "rows forms"], basis: Float[Array, "rows forms size"]) -> Array:
    return jnp.einsum("ri,rin->rn", weights, basis)
