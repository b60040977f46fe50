"""Which columns of a wide table get a series. Every column is counted, so any one can be named."""

MAX_COLUMNS = 64
HALF_LIFE_SECONDS = 600


class ShownColumns:
    """For one counter of one model: the columns whose counts have risen most of late."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = {}
        self._recent: dict[str, float] = {}
        self._shown: set[str] = set()
        self._chosen_at = 0.0

    def choose(self, totals: dict[str, float], now: float) -> set[str]:
        kept = 0.5 ** ((now - self._chosen_at) / HALF_LIFE_SECONDS)
        self._recent = {
            column: kept * self._recent.get(column, 0) + total - self._totals.get(column, 0)
            for column, total in totals.items()
        }
        self._totals, self._chosen_at = totals, now
        self._shown = set(sorted(totals, key=self._claim, reverse=True)[:MAX_COLUMNS])
        return self._shown

    def _claim(self, column: str) -> float:
        """A column keeps its place until another clearly beats it, or chance would keep making new series."""
        recent = self._recent[column]
        return 2 * recent + 2 if column in self._shown else recent
