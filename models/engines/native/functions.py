"""Functions of float32 in plain arithmetic, since LLVM would call the C library for each cell in turn."""

import math
from functools import reduce

from flowgauge.models.engines.native.values import FLOAT, WHOLE, Value, apply, where

# The first few bits of log(2) and of pi, so few that their multiples are exact.
LOG2_HEAD, PI_HEAD = 355 / 512, 201 / 64
ONE, EXPONENT_STEP = 127 << 23, 1 << 23  # in the bits of a float32
ROOT_HALF = 0x3F3504F3
LEAST_NORMAL = 2.0**-126


def exp(x: Value) -> Value:
    """2**n times a series in the remainder. Results too small for a normal float32 are 0."""
    if x.dtype != FLOAT:
        return apply("exp", x)
    within = x.clip(-87.0, 88.0)
    doublings = apply("round", within * (1 / math.log(2)))
    rest = within - doublings * LOG2_HEAD - doublings * (math.log(2) - LOG2_HEAD)
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(8)])
    scale = Value("same_bits", FLOAT, (doublings.to(WHOLE) * EXPONENT_STEP + ONE,))
    return where(apply("less", x, -87.0), 0.0, where(apply("less", 88.0, x), math.inf, series * scale))


def log(x: Value) -> Value:
    """n log(2) plus 2 atanh((m - 1) / (m + 1)), where m lies within a factor of sqrt(2) of 1."""
    if x.dtype != FLOAT:
        return apply("log", x)
    bits = Value("same_bits", WHOLE, (apply("max", x, LEAST_NORMAL),))
    doublings = apply("shift_right", bits - ROOT_HALF, 23)
    mantissa = Value("same_bits", FLOAT, (bits - doublings * EXPONENT_STEP,))
    ratio = apply("divide", mantissa - 1, mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / odd for odd in (1, 3, 5, 7, 9)])
    usual = where(apply("less", x, math.inf), doublings.to(FLOAT) * math.log(2) + series, x)
    return where(apply("at_most", x, 0.0), where(apply("less", x, 0.0), x + math.nan, -math.inf), usual)


def sin(x: Value) -> Value:
    """A series around the nearest multiple of pi, for angles of up to some thousands."""
    if x.dtype != FLOAT:
        return apply("sin", x)
    half_turns = apply("round", x * (1 / math.pi))
    rest = x - half_turns * PI_HEAD - half_turns * (math.pi - PI_HEAD)
    series = _polynomial(rest * rest, [(-1) ** at / math.factorial(2 * at + 1) for at in range(7)])
    is_odd = half_turns - apply("floor", half_turns * 0.5) * 2
    return rest * series * (is_odd * -2 + 1)


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """The coefficients rise in power."""
    *lower, second, first = coefficients
    return reduce(lambda total, next_one: total * x + next_one, lower[::-1], x * first + second)
