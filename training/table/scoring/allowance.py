"""Allow for what normal rows of a later time do: wander, run past a column's end, or bring new values.

One column that does so would otherwise lift the threshold, until faults in all the steady ones passed.
"""

from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from flowgauge.models.table.scoring.ensemble import Curves, EnsembleScorer
from flowgauge.models.table.scoring.features import arcsinh
from flowgauge.models.table.scoring.outcomes import Outcomes
from flowgauge.training.table.scoring.outcomes import ONE_PERCENT, USUAL_TOP, weighed

MOST_SURPRISED = 0.005  # the share of later rows that gaps and values may surprise
MARGIN = 2.0  # rows to come may go this many times as far past an end as the held-out ones did
FURTHER = 1.35  # chosen on simulated sensors that swing only a few times in training
CHUNK_ROWS = 1024


class Allowance(NamedTuple):
    fused_damping: float
    slack_damping: float
    reach: np.ndarray  # for each number, the e-folds that it may go beyond its reach
    overshoot: np.ndarray  # for each number, the lengths of its tail that then count as one
    caps: dict[frozenset[int], float]  # nats, for the rules that read all these columns

    def for_rows_to_come(self) -> "Allowance":
        """The further the held-out rows wandered, the further past them later ones may go."""
        return self._replace(
            fused_damping=self.fused_damping**FURTHER, slack_damping=self.slack_damping**FURTHER
        )

    def grant(self, scorer: EnsembleScorer) -> None:
        curves, count = scorer.surprises, len(self.reach)
        gains = torch.tensor([self.fused_damping, 1.0, *[self.slack_damping] * (len(curves.heights) - 2)])
        scorer.surprises = Curves(
            curves.floors, curves.knots, curves.heights * gains[:, None].to(curves.heights)
        )
        scorer.space.reach[:count] += scorer.space.reach.new_tensor(self.reach)
        for gain in (scorer.ranges.low_gain, scorer.ranges.high_gain):
            gain[:count] /= gain.new_tensor(self.overshoot)
        for columns, surprises in _rules(scorer.outcomes):
            if caps := [cap for key, cap in self.caps.items() if key <= columns]:
                surprises.clamp_(max=min(caps))


@torch.no_grad()
def measure_allowance(folds: Sequence[tuple[EnsembleScorer, np.ndarray]], wandering: list[int]) -> Allowance:
    """Each fold has a scorer, and rows of a time that it did not see."""
    numbers = folds[0][0].features.numbers
    chunks = [
        (scorer, chunk)
        for scorer, rows in folds
        for chunk in torch.tensor(rows).to(numbers.device).split(CHUNK_ROWS)
    ]
    fused, slacks, beyond, overshoot = (
        torch.cat(each).cpu().numpy() for each in zip(*starmap(_strayed, chunks), strict=True)
    )

    def damping(nats: np.ndarray) -> float:
        return float(ONE_PERCENT / max(ONE_PERCENT, np.quantile(nats, 0.99)))

    def allowed(excess: np.ndarray, least: float) -> np.ndarray:
        reached = np.quantile(excess, 1 - MOST_SURPRISED, axis=0) * np.isin(numbers.tolist(), wandering)
        return np.maximum(MARGIN * reached, least)

    return Allowance(
        damping(fused), damping(slacks), allowed(beyond, 0), allowed(overshoot, 1), _caps(chunks)
    )


def _strayed(scorer: EnsembleScorer, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The nats of the fused parts and the slacks, and how far each number is past its reach and its end."""
    parts, guards, _, _ = scorer.evidence(rows)
    nats = scorer.surprises(torch.cat([scorer.levels(parts).exp().sum(1, True), guards], 1))
    slacks = pad(nats[:, 2:], (0, 1)).amax(1)
    features, count = scorer.features(rows), len(scorer.features.numbers)
    beyond, overshoot = (
        arcsinh(features).abs() - scorer.space.reach,
        scorer.ranges.each(scorer.space(features)[0]),
    )
    return nats[:, 0], slacks, beyond[:, :count].float(), overshoot[:, :count]


def _rules(outcomes: Outcomes) -> list[tuple[frozenset[int], Tensor]]:
    """In the order of `Outcomes.each`, the columns that each rule reads, and a view of its surprises."""
    gaps = [(frozenset([index]), own) for index, own in enumerate(outcomes.gap_surprises.split(1))]
    if not outcomes.has_table:
        return gaps
    columns = (frozenset(outcomes.columns[strides > 0].tolist()) for strides in outcomes.strides.T)
    return [
        *gaps,
        *zip(columns, outcomes.table.tensor_split(outcomes.starts[1:].long().tolist()), strict=True),
    ]


def _caps(chunks: list[tuple[EnsembleScorer, Tensor]]) -> dict[frozenset[int], float]:
    """Caps the rules that surprise the most rows, until few rows are left."""
    surprised: dict[frozenset[int], set[int]] = {}
    count = 0
    for scorer, rows in chunks:
        rules = _rules(scorer.outcomes)
        for row, rule in (scorer.outcomes.each(rows) > ONE_PERCENT).nonzero().tolist():
            surprised.setdefault(rules[rule][0], set()).add(count + row)
        count += len(rows)
    caps = {}
    while len(set().union(*surprised.values())) > max(2, MOST_SURPRISED * count):
        worst = max(surprised, key=lambda key: len(surprised[key]))
        caps[worst] = min(USUAL_TOP, float(weighed(np.array(np.log(count / len(surprised[worst]))))))
        surprised = {key: rows for key, rows in surprised.items() if not worst <= key}
    return caps
