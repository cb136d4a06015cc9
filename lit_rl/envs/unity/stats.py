"""Aggregates the stats that a scene records through Unity's `StatsRecorder`."""


class StatsAggregator:
    """Keeps only a total and a count per name, however often the scene records it."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, name: str, value: float, method: str) -> None:
        total, count = self._totals.get(name, (0.0, 0))
        if method == "MOST_RECENT":
            self._totals[name] = value, 1
        else:  # a histogram is reduced to its mean
            self._totals[name] = total + value, 1 if method == "SUM" else count + 1

    def pop_values(self) -> dict[str, float]:
        totals, self._totals = self._totals, {}
        return {name: total / count for name, (total, count) in totals.items()}
