"""Plots the final gap against the budget, for each tuner and noise level."""

from matplotlib.figure import Figure

from benchmarks.quality.aggregation import MIN_GAP, ResultIndex, Row
from benchmarks.quality.plan import TUNERS, Suite

# The Okabe-Ito palette, which is colorblind-safe.
_STYLES = {
    "loglip": {"color": "#d55e00", "marker": "o", "lw": 2.8, "ms": 6, "zorder": 3},
    "logli": {"color": "#e69f00", "marker": "o", "ls": "--"},
    "pybads": {"color": "#0072b2", "marker": "s"},
    "optuna-gp": {"color": "#000000", "marker": "D"},
    "optuna-tpe": {"color": "#cc79a7", "marker": "D"},
    "cma-es": {"color": "#009e73", "marker": "^"},
    "cma-es-lra": {"color": "#009e73", "marker": "v", "ls": "--"},
    "tbpsa": {"color": "#56b4e9", "marker": "P"},
    "random": {"color": "#999999", "ls": ":"},
}


def plot_gap_by_budget(index: ResultIndex, suite: Suite) -> Figure:
    figure = Figure(figsize=(11, 4.7), layout="constrained")
    panels = figure.subplots(1, len(suite.noises), sharey=True)
    budgets = sorted(suite.seeds["loglip"])
    for axes, noise in zip(panels, suite.noises, strict=True):
        for tuner, style in _STYLES.items():
            found = {
                n: summary.gap for n in budgets if (summary := index.summarize(tuner, Row(suite.problems, noise, n)))
            }
            axes.loglog(list(found), list(found.values()), label=TUNERS[tuner], **{"lw": 1.3, "ms": 4, **style})
        axes.set(title=f"Noise {noise:g}" if noise else "No noise", xlabel="Trials", ylim=(0.8 * MIN_GAP, 1))
        axes.set_xticks(budgets, [f"{n:,}" for n in budgets])
        axes.minorticks_off()
        axes.grid(color="#e6e9ee")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Final gap (lower is better)")
    panels[0].yaxis.set_major_formatter("{x:g}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure
