"""Made-up sensor readings."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def sensors(count, seed=0, start="2025-03-01", step="min"):
    """A slow temperature, a flow with a cycle of 24 rows, a noisy current that follows it, and a mode."""
    random = np.random.default_rng(seed)
    flow = 50 + 10 * np.sin(np.arange(count) * 2 * np.pi / 24) + random.normal(0, 0.5, count)
    return pd.DataFrame(
        {
            "time": pd.date_range(start, periods=count, freq=step),
            "temperature": 70 + lfilter([0.3], [1, -0.9], random.normal(size=count)),
            "flow": flow,
            "current": (0.1 * flow + random.normal(0, 0.2, count)).round(2),
            "mode": np.where(random.random(count) < 0.2, "manual", "auto"),
        }
    )


def fleet(count, levels, seed=0):
    """One machine for each of `levels`, which is added to its temperature. Their rows are interleaved."""
    machines = [sensors(count, seed + number).assign(machine=name) for number, name in enumerate(levels)]
    rows = pd.concat(machines).sort_values("time", kind="stable", ignore_index=True)
    return rows.assign(temperature=rows["temperature"] + rows["machine"].map(levels))


def records(rows):
    """As a client would send them in JSON."""
    return rows.assign(time=rows["time"].map(pd.Timestamp.isoformat)).to_dict("records")
