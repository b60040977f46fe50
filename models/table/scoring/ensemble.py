"""The default scorer: several measures of strangeness, fused with learnt weights, and a few guards."""

from typing import Any, Final

import torch
from torch import Tensor, nn

from flowgauge.models.table.density.codec import Cells
from flowgauge.models.table.scoring.features import Features, Ranges, arcsinh
from flowgauge.models.table.scoring.limits import Limits
from flowgauge.models.table.scoring.lookups import Lookups
from flowgauge.models.table.scoring.magnitudes import Magnitudes
from flowgauge.models.table.scoring.marginals import Marginals
from flowgauge.models.table.scoring.neighbours import Landmarks, Neighbourhood, References, squared_length
from flowgauge.models.table.scoring.orders import Orders
from flowgauge.models.table.scoring.outcomes import Outcomes
from flowgauge.models.table.scoring.principal import PRINCIPAL_PARTS, Principal
from flowgauge.models.table.scoring.relations import Relations
from flowgauge.models.table.scoring.state import tensors_of

NEIGHBOUR_PARTS = ("residual", "mean", "nearest", "core", "local", "rank_residual", "remoteness")
MARGINAL_PARTS = ("rarity", "extremity", "gap")  # all other parts are squared distances
PARTS = (*NEIGHBOUR_PARTS, *MARGINAL_PARTS, *PRINCIPAL_PARTS)
EMBEDDING_PARTS = ("residual", "mean", "remoteness")


class Space(nn.Module):
    """Where rows are compared. `reach` is the size of each feature's farthest arcsinh value in fitting."""

    def __init__(self, mean: Tensor, gain: Tensor, plain_gain: Tensor, metric: Tensor, reach: Tensor) -> None:
        super().__init__()
        self.mean, self.gain, self.plain_gain = nn.Buffer(mean), nn.Buffer(gain), nn.Buffer(plain_gain)
        self.metric, self.reach = nn.Buffer(metric), nn.Buffer(reach)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The standardised arcsinh values, the position, and the e-folds by which a value is out of reach."""
        features = features.to(self.mean.dtype)
        drawn_in = arcsinh(features)
        robust = (drawn_in - self.mean) * self.gain
        beyond = (drawn_in.abs() - self.reach).amax(1).clamp(min=0.0)
        return robust.float(), (robust + features * self.plain_gain) @ self.metric, beyond.float()


class Parts(nn.Module):
    """[rows, PARTS], none negative. Only tables of many readings have the last, `principal` ones.

    An embedding has no `marginals`, and only EMBEDDING_PARTS.
    """

    def __init__(
        self,
        references: References,
        marginals: Marginals | None,
        landmarks: Landmarks,
        whitening: Tensor,
        rank_whitening: Tensor,
        rank_share: Tensor,
        least_variance: Tensor,
        principal: Principal | None = None,
    ) -> None:
        super().__init__()
        self.principal = principal
        self.references, self.marginals, self.landmarks = references, marginals, landmarks
        self.whitening, self.least_variance = nn.Buffer(whitening), nn.Buffer(least_variance)
        self.rank_whitening, self.rank_share = nn.Buffer(rank_whitening), nn.Buffer(rank_share)

    def forward(self, features: Tensor, robust: Tensor, points: Tensor) -> Tensor:
        return self.measure(features, robust, self.references(points))

    def measure(self, features: Tensor, robust: Tensor, near: Neighbourhood) -> Tensor:
        parts = [squared_length(near.residual @ self.whitening), near.mean]
        if self.marginals is None:
            parts += [self.landmarks(robust)]
        else:
            ranks, rarity, extremity, gap = self.marginals(features)
            squares = near.residual * near.residual
            # The share of the moment keeps rounding from making the variance negative.
            variances = near.moments * 1.01 - squares + self.least_variance
            parts += [near.nearest, near.core, (squares / variances).sum(1, True)]
            parts += [squared_length((near.ranks - ranks) @ self.rank_whitening)]
            blend = robust + ranks * self.rank_share
            parts += [self.landmarks(blend), rarity, extremity, gap]
            if self.principal is not None:
                parts += [self.principal(near.residual, blend)]
        return torch.cat(parts, 1)


class Curves(nn.Module):
    """A rising, piecewise linear function of the logarithm of each column plus its entry in `floors`.

    `knots` and `heights` are [columns, knots]. The functions are level outside the knots.
    """

    def __init__(self, floors: Tensor, knots: Tensor, heights: Tensor) -> None:
        super().__init__()
        self.floors, self.knots, self.heights = nn.Buffer(floors), nn.Buffer(knots), nn.Buffer(heights)
        gains = 1 / knots.diff()
        self.gains = nn.Buffer(torch.block_diag(*gains), persistent=False)
        self.shifts = nn.Buffer((-knots[:, :-1] * gains).flatten(), persistent=False)
        self.rises = nn.Buffer(torch.block_diag(*heights.diff()).t().contiguous(), persistent=False)
        self.bases = nn.Buffer(heights[:, 0].clone(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        logs = (values + self.floors).clamp(1e-30, 1e30).log()
        return torch.addmm(self.bases, torch.addmm(self.shifts, logs, self.gains).clamp(0.0, 1.0), self.rises)


class EnsembleScorer(nn.Module):
    """The score is in nats: about exp(-score) of normal rows score higher.

    `levels` puts the parts on one scale, where they are fused. `surprises` turns that, the overshoot and
    any slacks into nats, and the largest of these, the `outcomes`, the `orders` and the `limits` decides.
    The density is not used, so an engine for the score alone skips it. The contract is that of
    `LikelihoodScorer`.
    """

    name = "ensemble"
    nats_per_fold: Final[float] = 6.0  # at ten times a column's reach, that alone outranks a novelty

    def __init__(
        self,
        features: Features,
        space: Space,
        parts: Parts,
        levels: Curves,
        ranges: Ranges,
        relations: Relations | None,
        surprises: Curves,
        outcomes: Outcomes,
        orders: Orders | None,
        magnitudes: Magnitudes | None,
        limits: Limits | None,
        lookups: Lookups | None,
    ) -> None:
        super().__init__()
        self.features, self.space, self.parts, self.levels = features, space, parts, levels
        self.ranges, self.relations, self.surprises, self.outcomes = ranges, relations, surprises, outcomes
        self.orders, self.magnitudes, self.limits, self.lookups = orders, magnitudes, limits, lookups

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "EnsembleScorer":
        def build(kind: type, name: str) -> Any:
            return kind(**own) if (own := tensors_of(state, name)) else None

        principal = None
        if own := tensors_of(state, "parts.principal"):
            principal = Principal(build(Landmarks, "parts.principal.landmarks"), **own)
        parts = Parts(
            build(References, "parts.references"),
            build(Marginals, "parts.marginals"),
            build(Landmarks, "parts.landmarks"),
            **tensors_of(state, "parts"),
            principal=principal,
        )
        return cls(
            build(Features, "features"),
            build(Space, "space"),
            parts,
            build(Curves, "levels"),
            build(Ranges, "ranges"),
            build(Relations, "relations"),
            build(Curves, "surprises"),
            build(Outcomes, "outcomes"),
            build(Orders, "orders"),
            build(Magnitudes, "magnitudes"),
            build(Limits, "limits"),
            build(Lookups, "lookups"),
        )

    def forward(self, rows: Tensor, cells: Cells, log_prob: Tensor, unseen: Tensor, far: Tensor) -> Tensor:
        return self.score(rows)

    def score(self, rows: Tensor) -> Tensor:
        parts, guards, rules, beyond = self.evidence(rows)
        fused = self.levels(parts).exp().sum(1, True)
        nats = torch.cat([self.surprises(torch.cat([fused, guards], 1)), rules], 1)
        return ((nats * 2).logsumexp(1) / 2 + beyond * self.nats_per_fold).double()

    def evidence(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The parts, the overshoot and any slacks, the nats of broken rules, and the e-folds out of reach."""
        features = self.features(rows)
        robust, points, beyond = self.space(features)
        parts = self.parts(features, robust, points)
        guards, rules = [self.ranges(robust)[:, None]], [self.outcomes(rows)]
        if self.magnitudes is not None:
            logs = self.magnitudes(rows)
            features, robust = torch.cat([features, logs], 1), torch.cat([robust, logs], 1)
        if self.relations is not None:
            guards.append(self.relations(features))
        if self.lookups is not None:
            guards.append(self.lookups(rows, robust))
        if self.orders is not None:
            rules.append(self.orders(rows))
        if self.limits is not None:
            rules.append(self.limits(torch.cat([robust, self.features.negatives(rows)], 1)))
        return parts, torch.cat(guards, 1), torch.cat(rules, 1), beyond
