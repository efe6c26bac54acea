"""Experiments on how a space is partitioned: HOO's tree, a comparison with PyXAB's HOO, and Log-Li's cubes."""

import itertools
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.patches import Patch, Rectangle

from benchmarks.markdown import format_table
from benchmarks.papers.output import COLORS, ExperimentOutput, create_panels
from benchmarks.papers.problems import NOISE, PAIRS, PROBLEMS
from benchmarks.papers.results import ResultStore
from benchmarks.papers.runner import simulate_trials
from loglip import Hoo, LogLiPaper
from loglip_core.algorithms.base import Proposal
from loglip_core.algorithms.cursor import Cursor
from loglip_core.space import Point
from loglip_core.v1 import arms_pb2, logli_paper_pb2

_HORIZON = 10_000


class _PyXAB:
    """Adapts PyXAB's truncated HOO, with the constants that `Hoo()` uses in one dimension."""

    def __init__(self, horizon: int) -> None:
        from PyXAB.algos.HOO import T_HOO  # Required only to replace the stored results.

        self._hoo = T_HOO(nu=2, rho=0.5, rounds=horizon, domain=[[0, 1]])

    def ask(self, remaining_budget: int | None) -> Proposal:
        return tuple(self._hoo.pull(0)), 1

    def tell(self, point: Point, tag: int, reward: float) -> None:
        self._hoo.receive_reward(0, reward)


def _measure_regret_and_time(group: str, seed: int) -> list[float]:
    problem = PROBLEMS["two_sines"](seed)
    algorithm = _PyXAB(_HORIZON) if group == "pyxab" else Hoo().build_algorithm(problem.space, _HORIZON, seed)
    start_time = time.process_time()
    return [
        round(sum(simulate_trials(algorithm, problem, _HORIZON, seed)), 1),
        round(time.process_time() - start_time, 4),
    ]


def run_hoo(results: ResultStore) -> ExperimentOutput:
    rows = []
    for group, label, seeds in (("hoo", "`hoo`", 3), ("pyxab", "PyXAB 0.3.0's `T_HOO`", 3)):
        runs = [
            results.get(group, f"two_sines {seed=}", partial(_measure_regret_and_time, group, seed))
            for seed in range(seeds)
        ]
        regrets, times = zip(*runs, strict=True)
        regret_list = ", ".join(f"{regret:,.0f}" for regret in regrets)
        rows.append([label, f"{statistics.mean(regrets):,.0f}", regret_list, f"{statistics.mean(times):.2f}"])

    problem, xs = PROBLEMS["two_sines"](0), np.linspace(0, 1, 500)
    figure, grid = create_panels(2, 2, height=2.3, sharex=True, sharey="row")
    for (reward_axes, tree_axes), horizon in zip(grid.T, (1_000, _HORIZON), strict=True):
        # Squaring the budget and halving the variance keeps the confidence term of Hoo(), and raises the depth limit.
        algorithm = Hoo(noise=0.5**0.5).build_algorithm(problem.space, horizon**2, 0)
        sum(simulate_trials(algorithm, problem, horizon, 0))
        arms = arms_pb2.ArmTable.FromString(algorithm.save_state())
        centres = np.frombuffer(arms.points, "<f4").tolist()
        for x in centres:  # A node at depth h has its centre at odd / 2^(h + 1).
            odd, power = x.as_integer_ratio()
            if depth := power.bit_length() - 2:
                parent = (odd // 4 * 2 + 1) * 2 / power
                tree_axes.plot([parent, x], [depth - 1, depth], color=COLORS["hoo"], linewidth=0.5)
        reward_axes.plot(xs, [problem.mean((x,)) for x in xs], color="black", linewidth=1, label="expected reward")
        counts, edges = np.histogram(centres, 64, (0, 1), weights=list(arms.counts))
        reward_axes.stairs(
            counts / counts.max(), edges, fill=True, color=COLORS["hoo"], alpha=0.5, label="pulls, scaled"
        )
        reward_axes.set_title(f"{horizon:,} pulls", fontsize=10)
        tree_axes.set_xlabel("x")
    grid[1, 0].set_ylabel("depth")
    grid[1, 0].invert_yaxis()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return ExperimentOutput(format_table(["", "Mean regret", "By seed", "CPU seconds"], rows), figure)


class Cube(NamedTuple):
    round: int
    level: int
    corner: list[float]


def _trace_cubes(options: LogLiPaper, name: str, horizon: int) -> Iterator[Cube]:
    """Yield each cube that the algorithm samples, read from its serialized state."""
    problem = PROBLEMS[name](0)
    algorithm = options.build_algorithm(problem.space, horizon, 0)
    for _ in simulate_trials(algorithm, problem, horizon, 0):
        state = logli_paper_pb2.LogLiPaperState.FromString(algorithm.save_state())
        if not state.proposed_count:
            cursor = Cursor.decode(state.cursor, problem.space)
            yield Cube(state.round, cursor.depth // problem.space.dimension + 1, cursor.low)


def run_cubes(results: ResultStore) -> ExperimentOutput:
    rounds, active_color, eliminated_color = range(3, 7), COLORS["logli"], "#dddddd"
    cubes = list(_trace_cubes(LogLiPaper(noise=NOISE, pulls=1, slack=1.8), "section5-1", 40_000))
    figure, (grid,) = create_panels(1, len(rounds), height=3.3, sharey=True)
    for cube, next_cube in itertools.pairwise(cubes):
        if cube.round in rounds and next_cube.level <= cube.level:  # The cube was not split.
            edge, color = 2.0 ** (1 - cube.level), active_color if cube.level == cube.round else eliminated_color
            square = Rectangle(cube.corner, edge, edge, facecolor=color, edgecolor="white", linewidth=0.8)
            grid[rounds.index(cube.round)].add_patch(square)
    for axes, m in zip(grid, rounds, strict=True):
        (best,) = axes.plot(*PAIRS[0][0], "k+", label="the best arm")
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 1], yticks=[0, 1], aspect=1, title=f"round {m}")
    patches = [
        Patch(color=active_color, label="active at the round's deepest level"),
        Patch(color=eliminated_color, label="eliminated"),
    ]
    figure.legend(handles=[*patches, best], loc="outside lower center", ncols=3, frameon=False)
    return ExperimentOutput(None, figure)
