"""Find the limits that hardly any row passes: before a few strays, below the smallest amounts, and zero."""

import torch
from torch import Tensor

from flowgauge.models.table.scoring.limits import Limits
from flowgauge.training.table.scoring.features import TAIL_ROWS, group_extremes, tail_scale

MOST_STRAYS = 0.0025  # the share of the rows, at one end of one column
GAP = 3.0  # lengths of the tail, between its end and a limit
LEAST_LOG_TAIL = 0.25  # so that an amount must be under about half the smallest
UNSEEN = 0.25  # rows that are taken to pass a limit which none did
LEAST_SURPRISE = 5.0  # nats; with less, a limit flags little at 1%, and lifts normal rows in the ranking


def fit_limits(robust: Tensor, logs: Tensor, negatives: Tensor, groups: Tensor) -> Limits | None:
    """For both ends of each number's feature, the low ends of `logs`, and the flags in `negatives`.

    The limits read these three side by side.
    """
    width, amounts, numbers = robust.shape[1], logs.shape[1], negatives.shape[1]
    places = torch.cat([torch.arange(numbers).repeat(2), width + torch.arange(amounts)])
    signs = torch.cat([torch.ones(numbers), -torch.ones(numbers + amounts)])
    values = group_extremes(torch.cat([robust, logs], 1)[:, places] * signs, groups)
    ends, scales = _ends_without_strays(values, LEAST_LOG_TAIL * (places >= width))
    passed, gains, shifts = values > ends, signs / scales, 1 - GAP - ends / scales
    kept = passed.any(0) | (places >= width)  # any other end is left to `Ranges`

    is_negative = group_extremes(negatives, groups) > 0
    seldom = (is_negative.sum(0) <= MOST_STRAYS * len(values)).nonzero()[:, 0]
    passed = torch.cat([passed[:, kept], is_negative[:, seldom]], 1)
    # Each further limit is a further chance for a normal row to pass one.
    has_strays = passed.any(0)
    rows = torch.where(has_strays, passed.any(1).sum(), UNSEEN * (~has_strays).sum())
    surprises = (len(values) / rows).log()
    if not (is_rare := surprises > LEAST_SURPRISE).any():
        return None
    return Limits(
        torch.cat([places[kept], width + amounts + seldom])[is_rare],
        torch.cat([gains[kept], torch.ones(len(seldom))])[is_rare],
        torch.cat([shifts[kept], torch.zeros(len(seldom))])[is_rare],
        surprises[is_rare],
    )


def _ends_without_strays(values: Tensor, least_scales: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's largest value but for a few that lie apart above it, and the length of its tail."""
    most = int(MOST_STRAYS * len(values))
    top = values.topk(min(most + TAIL_ROWS + 1, len(values)), dim=0).values
    # Where values pile up, the tail's length comes from the step to the next lower one.
    lower = values.masked_fill(values >= top[-1], -torch.inf).amax(0, True)
    top = torch.cat([top, lower.where(lower.isfinite(), top[-1])])

    ends, scales = top[0], tail_scale(values).clamp(min=least_scales)
    for strays in range(1, most + 1):
        end, scale = top[strays], tail_scale(top[strays:]).clamp(min=least_scales)
        # A column that is otherwise constant has no tail to measure by.
        is_apart = (top[strays - 1] - end > GAP * scale) & (end > top[-1])
        ends, scales = end.where(is_apart, ends), scale.where(is_apart, scales)
    return ends, scales
