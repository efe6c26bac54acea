"""Times loglip against its peers: served, in process, and saving and restoring a checkpoint."""

import gc
import pickle

import numpy as np

import loglip
from benchmarks.markdown import format_significant, format_table
from benchmarks.spaces import create_float_space
from benchmarks.speed import peers
from benchmarks.speed.fixture import BenchmarkFixture
from benchmarks.speed.workloads import (
    BATCH_SIZE,
    MAIN_ALGORITHMS,
    call_repeatedly,
    compute_reward,
    create_cycle,
    create_exchange_cycle,
    create_study,
)
from benchmarks.timing import Timing, Workload, format_duration, format_ratio, time_interleaved
from loglip_core import spec


def _format_comparison(timings: dict[str, Timing], baseline: float | None = None) -> str:
    references = ({"baseline": baseline} if baseline else {}) | {
        f"`{name}`": timings[f"`{name}`"].cost for name in MAIN_ALGORITHMS
    }
    return format_table(
        ["", "Cost", "p50", "p99", *(f"Ratio to {name}" for name in references)],
        [
            [
                name,
                *timing.format_cells(),
                *(format_ratio(timing.cost / reference) for reference in references.values()),
            ]
            for name, timing in timings.items()
        ],
    )


def measure_served(fixture: BenchmarkFixture) -> dict[str, str]:
    client = fixture.connect()
    cycles = {
        "Baseline": peers.create_baseline_cycle(fixture),
        "Baseline, on a new file": peers.create_baseline_cycle(fixture, reuse_wal=False),
    }
    cycles["Baseline, with its server on one core"] = peers.create_baseline_cycle(fixture, server="echo-on-one-core")
    cycles |= {f"`{name}`": create_cycle(create_study(client, name)) for name in MAIN_ALGORITHMS}
    cycles |= {
        f"`{name}`, by `exchange`": create_exchange_cycle(create_study(client, name)) for name in MAIN_ALGORITHMS
    }
    batches = {name: create_exchange_cycle(create_study(client, name), BATCH_SIZE) for name in MAIN_ALGORITHMS}
    peer_cycles = {
        "Optuna's proxy on a journal file, random": peers.create_optuna_cycle("Random", fixture, "journal"),
        "Optuna's proxy on SQLite, random": peers.create_optuna_cycle("Random", fixture, "sqlite"),
        "Optuna's proxy on SQLite, TPE": peers.create_optuna_cycle("TPE", fixture, "sqlite"),
        "OSS Vizier on SQLite, random": peers.create_vizier_cycle(fixture),
    }
    gc.freeze()  # Excludes the peers' imports from garbage collection, which would slow every workload.
    timings = time_interleaved(cycles | batches | peer_cycles, block_sizes=dict.fromkeys(batches, 20))
    baseline, by_batch = timings["Baseline"].cost, {name: timings.pop(name) for name in batches}
    rows = [
        [
            f"`{name}`",
            timing.format_percentiles(),
            format_significant(BATCH_SIZE / timing.cost),
            format_ratio(baseline * BATCH_SIZE / timing.cost),
        ]
        for name, timing in by_batch.items()
    ]
    header = ["", "A batch, p50 / p99", "Trials per second", "Ratio to baseline rate"]
    return {"served": _format_comparison(timings, baseline), "batches": format_table(header, rows)}


def measure_in_process(fixture: BenchmarkFixture) -> dict[str, str]:
    cycles = {f"`{name}`": create_cycle(create_study(None, name)) for name in MAIN_ALGORITHMS}
    cycles |= {
        "Rustuna, TPE": peers.create_rustuna_cycle("TPE"),
        "Rustuna, random": peers.create_rustuna_cycle("Random"),
    }
    optuna = {"Optuna, TPE": peers.create_optuna_cycle("TPE"), "Optuna, random": peers.create_optuna_cycle("Random")}
    gc.freeze()
    first = time_interleaved(cycles | optuna)
    for workload in cycles.values():
        call_repeatedly(workload, 8_500)
    later = time_interleaved(cycles)
    call_repeatedly(peers.create_optuna_cycle("GP"), 12)  # Warm-up: the first fit imports PyTorch.
    gc.freeze()
    early = time_interleaved(
        {"`guided`": create_cycle(create_study(None, "guided")), "Optuna, GP": peers.create_optuna_cycle("GP")}, 20
    )
    rows = [
        [name, format_duration(timing.mean), format_ratio(timing.mean / early["`guided`"].mean)]
        for name, timing in early.items()
    ]
    return {
        "first hundred": format_table(["", "Mean", "Ratio to `guided`"], rows),
        "in process": _format_comparison(first),
        "in process later": _format_comparison(later),
    }


def measure_checkpoints(fixture: BenchmarkFixture) -> dict[str, str]:
    rows = []
    for count in (2, 10, 50):
        logli, guided = (
            _create_round_trip(create_study(None, name, create_float_space(count)), 0) for name in MAIN_ALGORITHMS
        )
        timings = time_interleaved(
            {
                "`logli`": logli,
                "`logli`, a new spec": lambda logli=logli: (spec._parse_spec_cached.cache_clear(), logli()),
                "`logli`, 10 pending": _create_round_trip(create_study(None, "logli", create_float_space(count)), 10),
                "`guided`": guided,
                "`cmaes`, by pickle": _create_cmaes_round_trip(count),
            },
            100,
        )
        rows.append([count, *(format_duration(timing.cost) for timing in timings.values())])
    return {"checkpoints": format_table(["Floats", *timings], rows)}


def _create_round_trip(study: loglip.Study, pending: int) -> Workload:
    call_repeatedly(create_cycle(study), 500)
    study.exchange([], pending)
    return lambda: loglip.Study.restore(study.checkpoint())


def _create_cmaes_round_trip(count: int) -> Workload:
    import cmaes

    optimizer = cmaes.CMA(np.full(count, 0.5), 0.2, np.array([[0.0, 1.0]] * count), seed=0)
    for _ in range(20):
        points = [optimizer.ask() for _ in range(optimizer.population_size)]
        optimizer.tell([(point, -compute_reward(dict(enumerate(point)))) for point in points])
    return lambda: pickle.loads(pickle.dumps(optimizer))
