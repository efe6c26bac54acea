"""The entry point of `python -m benchmarks.speed`."""

from benchmarks.speed import comparisons, features, scaling
from benchmarks.speed.command import build_command

SECTIONS = {
    "served": comparisons.measure_served,
    "in_process": comparisons.measure_in_process,
    "checkpoints": comparisons.measure_checkpoints,
    "concurrency": scaling.measure_concurrency,
    "contention": scaling.measure_contention,
    "long_studies": scaling.measure_long_studies,
    "regret": scaling.measure_batch_regret,
    "threads": scaling.measure_blas_threads,
    "interfaces": features.measure_interfaces,
    "spaces": features.measure_spaces,
    "operations": features.measure_operations,
}

if __name__ == "__main__":
    build_command("speed.md", SECTIONS)()
