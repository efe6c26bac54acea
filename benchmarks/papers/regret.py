"""The experiments on regret: Log-Li's section 5, the A-BLiN notebook, the lower bound, the exponent, the taxonomy."""

import itertools
import statistics

from benchmarks.markdown import format_table
from benchmarks.papers.output import (
    COLORS,
    ExperimentOutput,
    create_panels,
    fit_exponent,
    format_log_ticks,
    format_regret,
    plot_mean_curve,
)
from benchmarks.papers.problems import CONE_HEIGHT, LOW_NOISE, NOISE, PAIRS, PROBLEMS
from benchmarks.papers.results import ResultStore, compute_mean_regret, format_options
from loglip import ABLiN, Guided, Hoo, LogLi, LogLiPaper, Ucb1, Zooming
from loglip_core.algorithms.base import Options

SAMPLE_COUNT = 20  # Measurements along each plotted curve.
HALVING_EDGES = tuple(2.0**-level for level in range(2, 13))  # The cube edges in the A-BLiN authors' notebook.

SECTION5_PROBLEMS = [f"section5-{pair + 1}" for pair in range(len(PAIRS))]
SECTION5_HORIZON = 100_000
_TUNING_SEEDS = range(100, 101)


def _build_option_grid(options_class: type[Options], **values: list[object]) -> list[Options]:
    return [options_class(**dict(zip(values, each, strict=True))) for each in itertools.product(*values.values())]


_OPTION_GRIDS = [
    _build_option_grid(LogLiPaper, noise=[NOISE], pulls=[0.1, 0.3, 1], slack=[0.7, 1.4]),
    _build_option_grid(ABLiN, noise=[NOISE], pulls=[0.3, 1, 3], slack=[0.5, 1, 1.5], edges=[HALVING_EDGES]),
    _build_option_grid(Zooming, noise=[0.035, 0.05, 0.07, NOISE], lipschitz=[0.7, 1, 1.5]),
]


def tune_options(results: ResultStore) -> list[Options]:
    """Return the options of each grid with the lowest section 5 regret on `_TUNING_SEEDS`."""

    def sum_regret(options: Options) -> float:
        return sum(
            compute_mean_regret(results.get_runs(options, name, SECTION5_HORIZON, _TUNING_SEEDS))
            for name in SECTION5_PROBLEMS
        )

    return [min(grid, key=sum_regret) for grid in _OPTION_GRIDS]


def run_section5(results: ResultStore) -> ExperimentOutput:
    figure, grid = create_panels(3, len(SECTION5_PROBLEMS), height=2.7, sharex=True, sharey="row")
    proof_options, rows = LogLiPaper(), []
    for options in [Guided(), LogLi(), *tune_options(results), proof_options]:
        seeds, style = (range(1), ":") if options is proof_options else (range(5), "-")
        label = f"{options.name}, the proof's constants" if options is proof_options else options.name
        by_pair = [results.get_runs(options, name, SECTION5_HORIZON, seeds, SAMPLE_COUNT) for name in SECTION5_PROBLEMS]
        for column, runs in zip(grid.T, by_pair, strict=True):
            for axes, field in zip(column, ("regret", "word_count", "checkpoint_bytes"), strict=True):
                plot_mean_curve(
                    axes, options.name, SECTION5_HORIZON, [getattr(run, field) for run in runs], label, style
                )
        runs = [run for each in by_pair for run in each]
        stored = [f"{max(max(getattr(run, field)) for run in runs):,}" for field in ("word_count", "checkpoint_bytes")]
        constants = "the proof's" if options is proof_options else format_options(options) or "none"
        rows.append([f"`{options.name}`", constants, *map(format_regret, by_pair), format_regret(runs), *stored])
    for axes, (x1, x2) in zip(grid[0], PAIRS, strict=True):
        axes.set_title(f"x1 = {x1}, x2 = {x2}", fontsize=10)
    grid[0, 0].set(ylabel="regret", ylim=(0, 4000))
    for axes, label in zip(grid[1:, 0], ("words stored", "checkpoint bytes"), strict=True):
        axes.set(ylabel=label, yscale="log")
        format_log_ticks(axes.yaxis)
    figure.supxlabel("trials", fontsize=10)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    pairs = [f"Pair {pair + 1}" for pair in range(len(PAIRS))]
    header = ["Algorithm", "Constants", *pairs, "Mean regret", "Max words", "Max bytes"]
    return ExperimentOutput(format_table(header, rows, label_count=2), figure)


def run_notebook(results: ResultStore) -> ExperimentOutput:
    horizon, published = 80_000, {"ablin": 3281, "zooming": 3069}
    figure, ((axes,),) = create_panels(1, 1, height=4)
    rows = []
    for options, seeds in [
        (ABLiN(pulls=0.75, slack=0.25, edges=HALVING_EDGES), 20),
        (Zooming(noise=NOISE), 20),
        (LogLiPaper(pulls=0.75, slack=0.25), 5),
        (LogLi(), 20),
        (Guided(), 20),
    ]:
        runs, published_regret = (
            results.get_runs(options, "notebook", horizon, range(seeds), SAMPLE_COUNT),
            published.get(options.name),
        )
        plot_mean_curve(axes, options.name, horizon, [run.regret for run in runs])
        if published_regret:
            label = f"{options.name}, as published"
            axes.plot(horizon, published_regret, "o", color=COLORS[options.name], label=label, clip_on=False)
        rows.append(
            [
                f"`{options.name}`",
                format_options(options) or "none",
                seeds,
                format_regret(runs),
                f"{published_regret:,}" if published_regret else "",
            ]
        )
    axes.set(xlabel="trials", ylabel="regret", ylim=0)
    figure.legend(loc="outside right center", frameon=False)
    return ExperimentOutput(
        format_table(["Algorithm", "Constants", "Seeds", "Regret", "Published"], rows, label_count=2), figure
    )


def run_hard_instance(results: ResultStore) -> ExperimentOutput:
    seeds = {10**3: 20, 10**4: 20, 10**5: 20, 10**6: 10}
    figure, ((problem_axes, hit_axes, regret),) = create_panels(1, 3)
    ticks, problem = [(i + 0.5) / 200 for i in range(200)], PROBLEMS["hidden_cone"](0)
    image = problem_axes.imshow(
        [[problem.mean((x, y)) for x in ticks] for y in ticks], origin="lower", extent=(0, 1, 0, 1)
    )
    problem_axes.set_title("expected reward, one seed", fontsize=10)
    figure.colorbar(image, shrink=0.7)
    rows = []
    for options in (Guided(), LogLi(), ABLiN(noise=NOISE, zooming_dimension=2, pulls=1, slack=1)):
        by_budget = [results.get_runs(options, "hidden_cone", budget, range(n)) for budget, n in seeds.items()]
        hits = [sum(run.gap < CONE_HEIGHT - 1e-6 for run in runs) for runs in by_budget]
        style = {"color": COLORS[options.name], "marker": "o"}
        hit_axes.plot(
            list(seeds),
            [100 * hit / n for hit, n in zip(hits, seeds.values(), strict=True)],
            label=options.name,
            **style,
        )
        regret.plot(
            list(seeds),
            [compute_mean_regret(runs) / budget for runs, budget in zip(by_budget, seeds, strict=True)],
            **style,
        )
        cells = [f"{hit} of {n}" for hit, n in zip(hits, seeds.values(), strict=True)]
        gap = statistics.mean(run.gap for run in by_budget[-1])
        rows.append(
            [f"`{options.name}`", format_options(options) or "none", *cells, f"{gap:.3f}", format_regret(by_budget[-1])]
        )
    hit_axes.set(xscale="log", xlabel="budget", ylabel="recommendations on the cone, %", ylim=(0, 105))
    regret.set(xscale="log", xlabel="budget", ylabel="regret per trial", ylim=0)
    hit_axes.legend(frameon=False)
    header = ["Algorithm", "Constants", *(f"{budget:,} trials" for budget in seeds), "Last gap", "Last regret"]
    return ExperimentOutput(format_table(header, rows, label_count=2), figure)


def run_exponents(results: ResultStore) -> ExperimentOutput:
    horizons, dimensions = [3_000, 10_000, 30_000, 100_000, 300_000], {"peak": 0, "ridge": 1}
    figure, (grid,) = create_panels(1, 2, height=4.4, sharey=True)
    paper, ablin, _ = tune_options(results)
    theorem = [(d_z + 1) / (d_z + 2) for d_z in dimensions.values()]
    rows = [["Theorem 1, without its log factor", "", "", *(f"{power:.2f}" for power in theorem)]]
    for options, constants, noise, style in [
        (LogLiPaper(noise=NOISE), "the proof's", NOISE, "o:"),
        (LogLiPaper(noise=LOW_NOISE), "the proof's", LOW_NOISE, "s-."),
        (paper, "tuned", NOISE, "o-"),
        (ablin, "tuned", NOISE, "o-"),
        (LogLi(), "none", NOISE, "o-"),
    ]:
        rows.append([f"`{options.name}`", constants, noise])
        for axes, shape in zip(grid, dimensions, strict=True):
            name = f"quiet_{shape}" if noise == LOW_NOISE else shape
            regrets = [compute_mean_regret(results.get_runs(options, name, horizon, range(3))) for horizon in horizons]
            rows[-1].append(f"{fit_exponent(horizons, regrets):.2f}")
            label = f"{options.name} (constants: {constants}; noise {noise})"
            axes.loglog(horizons, regrets, style, color=COLORS[options.name], label=label, markersize=4)
            side = "top" if options.name == "logli" else "bottom"  # Avoids overlapping another label.
            axes.annotate(rows[-1][-1], (1.1 * horizons[-1], regrets[-1]), color=COLORS[options.name], va=side)
    for axes, (name, d_z), power in zip(grid, dimensions.items(), theorem, strict=True):
        slope = [8 * (horizon / horizons[0]) ** power for horizon in horizons]
        axes.loglog(horizons, slope, "--", color="grey", label="the theorem's slope")
        axes.annotate(f"{power:.2f}", (1.1 * horizons[-1], slope[-1]), color="grey", va="center")
        axes.set(xlabel="budget T", title=f"a {name}: zooming dimension {d_z}", xlim=(None, 2 * horizons[-1]))
    grid[0].set_ylabel("regret")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    header = ["", "Constants", "Noise", *(f"Exponent at d_z = {d_z}" for d_z in dimensions.values())]
    return ExperimentOutput(format_table(header, rows, label_count=2), figure)


def run_taxonomy(results: ResultStore) -> ExperimentOutput:
    horizon, rows = 50_000, []
    figure, ((regret, size),) = create_panels(1, 2)
    for options in (Guided(), LogLi(), Hoo(noise=NOISE), Ucb1(noise=NOISE)):
        runs = results.get_runs(options, "taxonomy", horizon, range(5), SAMPLE_COUNT)
        plot_mean_curve(regret, options.name, horizon, [run.regret for run in runs])
        plot_mean_curve(size, options.name, horizon, [run.state_bytes for run in runs])
        sizes = [f"{statistics.mean(run.state_bytes[index] for run in runs):,.0f}" for index in (0, -1)]
        gap = statistics.mean(run.gap for run in runs)
        rows.append([f"`{options.name}`", format_options(options) or "none", format_regret(runs), f"{gap:.3f}", *sizes])
    regret.set(xlabel="trials", ylabel="regret", ylim=0)
    size.set(xlabel="trials", ylabel="bytes of state, excluding the spec", yscale="log")
    regret.legend(frameon=False)
    header = ["Algorithm", "Constants", "Regret", "Final gap", "Bytes at 2,500", "Bytes at the end"]
    return ExperimentOutput(format_table(header, rows, label_count=2), figure)
