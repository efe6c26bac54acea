"""Compares loglip with Optuna's TPE on the wing example without its constraint. See docs/benchmarks/wing.md.

loglip runs through `loglip tune`. TPE is told a reward of 0 for a failed run, because it ignores failed trials and
would keep proposing them. `results` stores every reward, one line per seed. The report of loglip's first seed becomes
the README's screenshot, which requires Chromium.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from PIL import Image, ImageChops

from benchmarks.markdown import format_table, publish_tables
from loglip import Trial
from loglip_cli.config import load_config
from loglip_cli.programs.file_watcher import FileWatcher
from loglip_cli.programs.program import CompiledProgram, Program
from loglip_cli.programs.run_directories import RunDirectoryPool
from loglip_cli.programs.runner import ProgramRunner, RunLimits
from loglip_core.spec import Spec
from tests.report.test_browser import CHROMIUM_FLAGS

ROOT = Path(__file__).parents[2]
WING_FILE = ROOT / "examples/wing/wing.toml"
SCREENSHOT_PATH, WINDOW_SIZE = ROOT / "docs/images/wing-report.png", "1900,2000"
TWO_COLUMN_CSS = "main { max-width: none; columns: 2; padding: 20px } section { break-inside: avoid }"
RESULTS_DIRECTORY = Path(__file__).with_name("results")
SEEDS = range(5)
TPE_BUDGET = 400  # Twice the example's budget, which loglip uses.
TARGET_FRACTION = 0.99  # of the best reward of any trial
REPORTED_TRIAL_COUNTS = (25, 50, 100, 200, TPE_BUDGET)


def run_loglip(seed: int, directory: str) -> list[float]:
    def run_cli(*arguments: object) -> str:
        command = [sys.executable, "-m", "loglip", *map(str, arguments), "--json", "--store", "wing.db"]
        return subprocess.check_output(command, cwd=directory, text=True)

    run_cli("tune", WING_FILE, "--outcome-constraint=", "--name", "wing", "--seed", seed, "--quiet", "--keep", "none")
    if seed == SEEDS[0]:
        run_cli("report")
        take_screenshot(Path(directory, "report.html"))
    return [row["reward"] or 0.0 for row in json.loads(run_cli("log"))]


def take_screenshot(page: Path) -> None:
    page.write_text(page.read_text("utf-8").replace("</style>", f"{TWO_COLUMN_CSS}</style>", 1), "utf-8")
    flags = [*CHROMIUM_FLAGS, f"--user-data-dir={page.parent / 'profile'}", "--hide-scrollbars"]
    screenshot = [f"--window-size={WINDOW_SIZE}", f"--screenshot={SCREENSHOT_PATH}", page.as_uri()]
    subprocess.run(["chromium", *flags, *screenshot], check=True, capture_output=True)
    crop_screenshot()


def crop_screenshot() -> None:
    with Image.open(SCREENSHOT_PATH) as screenshot:
        background = Image.new(screenshot.mode, screenshot.size, screenshot.getpixel((0, 0)))
        _, top, _, bottom = ImageChops.difference(screenshot, background).getbbox(alpha_only=False)
        screenshot.crop((0, 0, screenshot.width, min(bottom + top, screenshot.height))).save(
            SCREENSHOT_PATH, optimize=True
        )


def run_tpe(seed: int, directory: str) -> list[float]:
    import optuna

    config = load_config(WING_FILE, {})
    space, limits = config["space"], RunLimits(config["timeout"], keep="none")
    spec = Spec.from_arguments(space, direction="maximize")
    program, watcher = CompiledProgram(Program.from_config(config), spec, WING_FILE.parent), FileWatcher()
    directories = RunDirectoryPool(WING_FILE.parent, Path(directory, "runs"), watcher, program.excluded_paths, [], [])
    runner = ProgramRunner(program, limits, directories, os.environ)

    def objective(trial: optuna.Trial) -> float:
        params = {name: trial.suggest_float(name, each.low, each.high) for name, each in space.items()}
        return runner.run_trial(Trial("", trial.number, params, 0), keep_files=False).result.reward or 0.0

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial(config["start"])
    try:
        study.optimize(objective, n_trials=TPE_BUDGET)
    finally:
        runner.close()
        watcher.close()
        directories.close()
    return [trial.value for trial in study.trials]


TUNERS: dict[str, Callable[[int, str], list[float]]] = {"loglip": run_loglip, "tpe": run_tpe}


def count_trials_to_target(rewards: list[float], target: float) -> float:
    return next((count for count, reward in enumerate(rewards, 1) if reward >= target), math.inf)


def format_results(results: dict[str, list[list[float]]]) -> str:
    best = max(max(rewards) for seeds in results.values() for rewards in seeds)
    progress_rows, target_rows = [], []
    for name, seeds in results.items():
        medians = [statistics.median(max(rewards[:count]) for rewards in seeds) for count in REPORTED_TRIAL_COUNTS]
        cells = [
            f"{each:.1f}" if count <= len(seeds[0]) else ""
            for count, each in zip(REPORTED_TRIAL_COUNTS, medians, strict=True)
        ]
        progress_rows.append(
            [name, *cells, f"{statistics.mean(reward == 0 for rewards in seeds for reward in rewards):.0%}"]
        )
        trial_counts = [count_trials_to_target(rewards, TARGET_FRACTION * best) for rewards in seeds]
        trial_counts.append(statistics.median(trial_counts))
        target_rows.append([name, *(f"over {len(seeds[0])}" if n == math.inf else n for n in trial_counts)])
    parts = [
        f"The start's reward is {results['tpe'][0][0]:.1f}, and the best of all trials is {best:.1f}.",
        format_table(["Median best reward by trial", *map(str, REPORTED_TRIAL_COUNTS), "Failed trials"], progress_rows),
        format_table(
            [f"Trials to reach {TARGET_FRACTION * best:.1f}", *(f"Seed {seed}" for seed in SEEDS), "Median"],
            target_rows,
        ),
    ]
    return "\n\n".join(parts)


def load_results() -> dict[str, list[list[float]]]:
    """Return the stored rewards, by tuner and then by seed."""
    lines = {name: (RESULTS_DIRECTORY / f"wing-{name}.csv").read_text().split() for name in TUNERS}
    return {name: [list(map(float, line.split(","))) for line in lines[name]] for name in TUNERS}


@click.command()
@click.option("--rerun", multiple=True, type=click.Choice(list(TUNERS)), help="Replace this tuner's stored results.")
def main(rerun: tuple[str, ...]) -> None:
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    for name, tuner in TUNERS.items():
        path = RESULTS_DIRECTORY / f"wing-{name}.csv"
        if name in rerun or not path.exists():
            lines = []
            for seed in SEEDS:
                with tempfile.TemporaryDirectory() as directory:
                    lines.append(",".join(f"{reward:.2f}" for reward in tuner(seed, directory)) + "\n")
            path.write_text("".join(lines))
    publish_tables("wing.md", {"wing": format_results(load_results())})


if __name__ == "__main__":
    main()
