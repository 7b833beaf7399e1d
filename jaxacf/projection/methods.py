"""The ways to choose a feature and its reference hypothesis, and what each can take."""

METHODS = ("ar", "white", "circular", "ml")
SADDLEPOINT_METHODS = ("ar", "white", "circular")
MAX_ORDER = 256


def check_method(
    method: str,
    length: int,
    order: int,
    *,
    correction: bool = False,
    among: tuple[str, ...] = METHODS,
) -> None:
    """Refuse an unknown method, or an order that it cannot take."""
    if method not in among:
        raise ValueError(f"method must be one of {', '.join(among)}, not {method!r}")
    if order > MAX_ORDER:
        raise ValueError(f"order {order} is past the limit for log J, which is {MAX_ORDER}")
    if method == "circular" and 2 * order > length:
        raise ValueError(
            f"the circular ACF of {length} samples repeats itself past lag {length // 2}, "
            f"so its order cannot be {order}"
        )
    if method == "ml" and correction:
        raise ValueError("the correction belongs to the saddlepoint, which method ml does not use")
    if method == "ml" and 2 * length <= 3 * order:
        raise ValueError(
            f"method ml needs a length above 1.5 times the order, not {length} samples at order "
            f"{order}: with fewer, the likelihood often has no maximum"
        )
