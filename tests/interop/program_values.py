"""The data that random programs draw, and how near to stock's a sum of its products must be."""

import numpy as np

# Rounding may cost a sum this share of its terms' sizes.
ROUNDING = 1e-5
# Float holds every integer below this.
EXACT_BELOW = 2**24

PLAIN_KINDS = ("mask", "small integers", "noise", "fractions")


def draw_values(dice, shape, kinds=PLAIN_KINDS):
    kind, random = dice.choice(kinds), np.random.default_rng(dice.getrandbits(32))
    if kind == "mask":
        return (random.random(shape, np.float32) < dice.choice([0.002, 0.1, 0.5])).astype(np.float32)
    if kind == "small integers":
        return random.integers(-3, 4, shape, np.int8).astype(np.float32)
    if kind == "fractions":
        return random.random(shape, np.float32)
    values = random.standard_normal(shape, np.float32)
    if kind != "noise":
        marker = np.nan if kind == "NaN" else dice.choice([-9999, -1e9])
        values.flat[random.integers(values.size, size=dice.randint(1, 3))] = marker
    return values


def convolve(images, weights):
    """With a stride of 1 and SAME padding. A filter of rank 3 is depthwise."""
    size, (_, height, width, _) = len(weights), images.shape
    padded = np.pad(images, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    windows = ((padded[:, y : y + height, x : x + width], weights[y, x]) for y, x in np.ndindex(size, size))
    return sum(window * tap if tap.ndim == 1 else window @ tap for window, tap in windows)


def tolerance_of_sums(formula, operands, stocks, activation=None):
    """For each result of `formula`, which adds up products of `operands`.

    Sums of small integers are exact. Any other may be off by stock's own error and by the rounding of its own
    terms, so a large value elsewhere in a tensor excuses nothing."""
    operands = [np.asarray(x, np.float64) for x in operands]
    sizes = formula(*map(np.abs, operands))
    if all((x == np.round(x)).all() for x in operands) and np.max(sizes) < EXACT_BELOW:
        return 0
    exact = formula(*operands)
    return np.abs(stocks - (activation(exact) if activation else exact)) + ROUNDING * sizes


def disagreement(actual, expected, tolerance):
    """A description of it, or None."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    same = actual == expected
    if actual.dtype.kind == "f":
        same |= (np.abs(actual - expected) <= tolerance) | (np.isnan(actual) & np.isnan(expected))
    if same.all():
        return None
    wrong = np.flatnonzero(~same)
    first = wrong[:4]
    return (
        f"{len(wrong)} of {same.size} differ: at {first} got {actual.flat[first]}, not {expected.flat[first]}"
    )
