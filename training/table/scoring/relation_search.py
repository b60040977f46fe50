"""Search for the line, products and smooth curves of other columns that nearly determine a column."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

MAX_SLACK = 0.3  # in deviations of the column; the other parts of the score see looser relations
LEAST_SLACK = 0.003  # smaller breaks pass, as rounding would
MAX_INPUTS, MAX_CURVED = 256, 64
ROWS_PER_TERM = 10  # with fewer, chance makes relations
KNOTS = 20
ROUNDS = 5
LEAST_GAIN = 0.15  # the share of the remaining variance that more terms must explain


class Relation(NamedTuple):
    """`terms` has a column for each term. Its rows are the weights and the bias of the first factor, those
    of the second, and the first one's floor."""

    tightness: float  # the usual slack, in deviations of the column
    slack: float  # the same in the column's units
    terms: np.ndarray
    weights: np.ndarray  # of the terms, in units of the usual slack


def find_relations(
    rows: np.ndarray, places: list[int], numbers: list[int], wanted: list[int]
) -> dict[int, Relation]:
    """For each `wanted` column that has one, a relation among those at `places`. `numbers` get curves."""
    mean, deviation = rows.mean(0), rows.std(0)
    inputs = [place for place in places if deviation[place] > 0]
    inputs = inputs[: min(MAX_INPUTS, len(rows) // ROWS_PER_TERM)]
    targets, curved = ([at for at, place in enumerate(inputs) if place in some] for some in (wanted, numbers))
    if len(inputs) < 2 or not targets:
        return {}
    search = _Search((rows[:, inputs] - mean[inputs]) / deviation[inputs], curved[:MAX_CURVED])
    # From the standardised inputs and a constant back to all columns and a constant.
    change = np.zeros((rows.shape[1] + 1, len(inputs) + 1))
    change[inputs, range(len(inputs))] = 1 / deviation[inputs]
    change[-1] = [*(-mean[inputs] / deviation[inputs]), 1]
    found = {}
    for target in targets:
        if relation := search.relation(target):
            factors = (change @ factor for factor in np.split(relation.terms[:-1], 2))
            slack, terms = (
                relation.slack * deviation[inputs[target]],
                np.vstack([*factors, relation.terms[-1]]),
            )
            found[inputs[target]] = relation._replace(slack=slack, terms=terms)
    return found


class _Search:
    """Forward selection: a column starts as a line in all the others, and takes the best terms in turn."""

    def __init__(self, standard: np.ndarray, curved: list[int]) -> None:
        self.rows = np.c_[standard, np.ones(len(standard))]
        self.gram = self.rows.T @ self.rows
        self.axes = np.eye(self.rows.shape[1])
        self.splines = {index: self._spline(self.axes[index]) for index in curved}
        self.bases = {index: self._basis(terms) for index, terms in self.splines.items()}
        self.pairs = np.array(list(combinations(curved, 2)), dtype=int).reshape(-1, 2)
        single = standard.astype(np.float32)
        self.products = single[:, self.pairs[:, 0]] * single[:, self.pairs[:, 1]]
        self.products -= self.products.mean(0)
        self.products /= np.linalg.norm(self.products, axis=0) + 1e-9

    def relation(self, target: int) -> Relation | None:
        terms = np.empty((2 * len(self.axes) + 1, 0))
        line, weights, slack = self._fit(target, terms)
        # A curve of a sum shows first as a weak line in its terms.
        others = line + self.axes[target]
        is_clear = np.abs(line) > 4 * slack.std() / len(slack) ** 0.5
        clear, sizes = np.where(is_clear, others, 0.0), np.abs(others[:-1])
        a, b = self.axes[np.argsort(-sizes)[:2]]
        follow_ups = [
            self._spline(direction)
            for direction in (clear, a + b, a - b)
            if direction.any() and not direction[target]
        ]
        for _ in range(ROUNDS * (target in self.splines)):
            if slack.std() < LEAST_SLACK or (terms.shape[1] + KNOTS + len(line)) * ROWS_PER_TERM > len(slack):
                break
            # Clipped, a few stray rows cannot choose the terms.
            limit = 3 * np.quantile(np.abs(slack), 0.95) + LEAST_SLACK
            clipped = slack.clip(-limit, limit)
            gain, more, next_ones = self._best_terms(target, clipped - clipped.mean(), follow_ups)
            if gain < LEAST_GAIN:
                break
            terms, follow_ups = np.hstack([terms, more]), follow_ups + next_ones
            line, weights, slack = self._fit(target, terms)
        usual, rare = np.quantile(np.abs(slack), [0.95, 0.99])
        if usual > 2 * MAX_SLACK or slack.std() > 2 * MAX_SLACK:
            return None
        unit = max(usual, rare / 2, 2 * LEAST_SLACK)
        terms = np.hstack([self._product(line, self.axes[-1]), terms])
        return Relation(unit, unit, terms, np.r_[1.0, weights] / unit)

    def _best_terms(
        self, target: int, slack: np.ndarray, follow_ups: list[np.ndarray]
    ) -> tuple[float, np.ndarray, list[np.ndarray]]:
        """The share of the slack that they explain, the terms, and those that are worth trying after them."""
        slack = (slack / (np.linalg.norm(slack) + 1e-30)).astype(np.float32)
        blocks = [(self.bases[index], terms) for index, terms in self.splines.items() if index != target]
        blocks += [(self._basis(terms), terms) for terms in follow_ups]
        if not blocks:
            return 0.0, np.empty(0), []
        gain, best = max(
            ((float(np.square(slack @ basis).sum()), terms) for basis, terms in blocks),
            key=lambda pair: pair[0],
        )
        gains = np.square(slack @ self.products) * (self.pairs != target).all(1)
        if not len(gains) or gains.max() < 0.8 * gain:  # one term is preferred to many
            return gain, best, []
        a, b = self.axes[self.pairs[gains.argmax()]]
        surfaces = [self._spline(a, b), self._spline(b, a), self._spline(a + b), self._spline(a - b)]
        return float(gains.max()), self._product(a, b), surfaces

    def _fit(self, target: int, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Least squares, then again without the rows that break the relation: the line, weights and slack."""
        values = self._values(terms)
        design, cross = np.c_[self.rows, values] if values.size else self.rows, self.rows.T @ values
        gram = np.block([[self.gram, cross], [cross.T, values.T @ values]])

        def solve(gram: np.ndarray) -> np.ndarray:
            weights = np.linalg.solve(
                gram + np.diag(1e-9 * gram.diagonal() + 1e-12), np.eye(len(gram))[target]
            )
            return -weights / weights[target]

        weights = solve(gram)
        for _ in range(2):
            size = np.abs(design @ weights)
            strays = design[size > 4 * np.quantile(size, 0.9) + LEAST_SLACK]
            if not len(strays):
                break
            weights = solve(gram - 0.9999 * strays.T @ strays)
        return weights[: len(self.axes)], weights[len(self.axes) :], design @ weights

    def _values(self, terms: np.ndarray) -> np.ndarray:
        first, second = np.split(terms[:-1], 2)
        return np.maximum(self.rows @ first, terms[-1]) * (self.rows @ second)

    def _basis(self, terms: np.ndarray) -> np.ndarray:
        """Orthonormal columns that span the terms' values, and their second factor."""
        values = np.c_[self._values(terms), self.rows @ terms[len(self.axes) : -1, 0]]
        values -= values.mean(0)
        values /= np.linalg.norm(values, axis=0) + 1e-12
        variances, axes = np.linalg.eigh(values.T @ values)
        kept = variances > 1e-11 * variances[-1] + 1e-20
        return (values @ (axes[:, kept] / np.sqrt(variances[kept]))).astype(np.float32)

    def _product(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.r_[first, second, -1e300][:, None]

    def _spline(self, along: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """A quadratic spline of the direction `along`; or a linear one, multiplied by `times`."""
        values = np.sort(self.rows @ along)
        # Even steps suit the tails, and quantiles a skewed column.
        quantiles = values[np.linspace(3, len(values) - 4, KNOTS // 2 + 2).astype(int)]
        knots = np.unique([*quantiles[1:-1], *np.linspace(quantiles[0], quantiles[-1], KNOTS // 2 + 2)[1:-1]])
        # Each hinge opens away from the median, which keeps them far from proportional.
        sides = np.where(knots < np.median(values), -1, 1)
        hinges = (along[:, None] - self.axes[-1][:, None] * knots) * sides
        second = hinges if times is None else np.tile(times[:, None], len(knots))
        whole = self._product(along, along if times is None else times)
        return np.hstack([whole, np.vstack([hinges, second, np.zeros(len(knots))])])
