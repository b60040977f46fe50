"""Events: runs of flagged rows in one series, each with its start, end, peak and columns."""

import numpy as np
import pandas as pd

from flowgauge.models.calibration import Verdicts
from flowgauge.models.judge import Judge
from flowgauge.models.series.schema import SeriesSchema
from flowgauge.models.series.windows import CODE, TIME, window_sizes

COLUMNS_NAMED = 3
MINOR = 0.25  # a column is not named if it adds less than this share of what the first one does


class EventFinder:
    """Keeps only the flagged rows. Two belong to one event if the score's short window spans both."""

    def __init__(self, model: Judge) -> None:
        assert isinstance(model.schema, SeriesSchema)
        self._model, self._schema = model, model.schema
        self._flagged: list[pd.DataFrame] = []

    def add(self, frame: pd.DataFrame, rows: np.ndarray, verdicts: Verdicts) -> None:
        flagged, schema = np.flatnonzero(verdicts.is_ood), self._schema
        if not len(flagged):
            return
        readings = rows[flagged, : schema.reading_width]
        reasons = [own[0] for own in self._model.explain(rows[flagged], 1)]
        sent = schema.as_sent(frame, flagged.tolist()) if schema.series else []
        found = pd.DataFrame(reasons, columns=["column", "change", "contribution"]).assign(
            series=[row[schema.series] for row in sent] or "",
            time=readings[:, TIME],
            step=np.take(schema.pace.steps, readings[:, CODE].astype(np.int64)),
            score=verdicts.score[flagged],
            p_value=verdicts.p_value[flagged],
        )
        self._flagged.append(found)

    def to_frame(self) -> pd.DataFrame:
        """One row for each event, in the order of their starts."""
        names = ["series", "start", "end", "peak", "flagged_rows", "score", "p_value", "columns", "change"]
        names = names[self._schema.series is None :]
        if not self._flagged:
            return pd.DataFrame(columns=names)
        rows = pd.concat(self._flagged).sort_values(["series", "time"], kind="stable", ignore_index=True)
        reach = (window_sizes(self._schema.history_rows)[1] + 0.5) * rows["step"]
        rows["event"] = ((rows["series"] != rows["series"].shift()) | (rows["time"].diff() > reach)).cumsum()
        by_event = rows.groupby("event")
        events = rows.loc[by_event["score"].idxmax()].set_index("event").rename(columns={"time": "peak"})
        events = events.assign(
            start=by_event["time"].min(), end=by_event["time"].max(), flagged_rows=by_event.size()
        )

        causes = rows.groupby(["event", "column"])["contribution"].sum().sort_values(ascending=False)
        causes = causes[causes >= MINOR * causes.groupby("event").transform("max")].reset_index()
        named = causes.groupby("event").head(COLUMNS_NAMED)
        events["columns"] = named.groupby("event")["column"].agg("; ".join)
        changes = rows.groupby(["event", "change"], as_index=False)["contribution"].sum()
        events["change"] = changes.sort_values("contribution").groupby("event")["change"].last()
        events = events.sort_values("start", kind="stable", ignore_index=True)
        for name in ("start", "end", "peak"):
            events[name] = self._schema.clock.write(events[name].to_numpy())
        return events[names]
