"""Reads a series as JSON on each line, and prints where Apache Otava's defaults find changes."""

import json
import sys

from otava.series import Metric, Series


def changes(values: list[float]) -> list[int]:
    times = list(range(len(values)))
    series = Series("series", None, times, {"value": Metric()}, {"value": values}, {})
    return [int(change.index) for change in series.analyze().change_points["value"]]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(changes(json.loads(line))), flush=True)
