"""Stores measurements in one JSON file per algorithm, so that only a changed algorithm has to be rerun."""

import json
import statistics
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from benchmarks.papers.runner import Run, run_algorithm
from loglip_core.algorithms import registry
from loglip_core.algorithms.base import Options

RESULTS_DIRECTORY = Path(__file__).parent / "results"


class ResultStore:
    """A cache on disk: `get` takes a measurement only if it is missing or its group is in `discarded_groups`."""

    def __init__(self, discarded_groups: Collection[str] = (), directory: Path = RESULTS_DIRECTORY) -> None:
        self._directory = directory
        self._groups = {path.stem: json.loads(path.read_text("utf-8")) for path in directory.glob("*.json")}
        self._used: set[tuple[str, str]] = set()
        for group in discarded_groups:
            self._groups[group] = {}
            self._write(group)

    def get(self, group: str, key: str, measure: Callable[[], Any]) -> Any:
        measurements = self._groups.setdefault(group, {})
        if key not in measurements:
            print(f"{group}: {key}", flush=True)
            measurements[key] = measure()
            self._write(group)
        self._used.add((group, key))
        return measurements[key]

    def get_runs(
        self, options: Options, name: str, horizon: int, seeds: range, sample_count: int = 1, batch_size: int = 1
    ) -> list[Run]:
        conditions = f"T={horizon} seeds={seeds.start}-{seeds.stop - 1} samples={sample_count} batch={batch_size}"
        key = f"{name} {conditions} {format_options(options)}".strip()
        runs = self.get(
            options.name,
            key,
            lambda: [run_algorithm(options, name, horizon, s, sample_count, batch_size) for s in seeds],
        )
        return [Run(*run) for run in runs]

    def remove_unused(self) -> None:
        for group, measurements in self._groups.items():
            self._groups[group] = {key: value for key, value in measurements.items() if (group, key) in self._used}
            self._write(group)

    def _write(self, group: str) -> None:
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(self._groups[group].items())]
        self._directory.mkdir(exist_ok=True)
        (self._directory / f"{group}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def compute_mean_regret(runs: list[Run]) -> float:
    return statistics.mean(run.regret[-1] for run in runs)


def format_options(options: Options) -> str:
    values = registry.get_option_values(options).items()
    return ", ".join(f"{key}={value:g}" if isinstance(value, float) else f"{key} halving" for key, value in values)
