"""A study's results as one HTML page (`html`) or as matplotlib figures (`figures`).

`data` reads the study, and `effects` queries its model. Each section has a module, which describes its plots as
`chart.Chart` objects. `svg` and `matplotlib_figure` render those, and `page` assembles the HTML.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loglip import blas
from loglip.report.chart import Chart
from loglip.report.comparison import build_comparison_chart
from loglip.report.constraints import build_constraint_charts
from loglip.report.curves import build_curve_charts
from loglip.report.data import ReportData
from loglip.report.effect_charts import build_effect_charts
from loglip.report.effects import ConditionalEffects
from loglip.report.front import build_front_charts
from loglip.report.heatmap import build_heatmap
from loglip.report.page import render_page
from loglip.report.progress import build_progress_charts
from loglip.study import Study
from loglip_core import checks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["figures", "html"]


def html(study: Study, title: str = "loglip study", *, pair: Sequence[str] | None = None) -> str:
    """Return a self-contained page, to be saved as UTF-8. Without a trial log, it is built from the checkpoint.

    `pair` names the two parameters of the heatmap. The default is the two with the largest effects.
    """
    _validate_pair(study, pair)
    with blas.limit_to_one_thread():
        return render_page(ReportData.from_study(study), title, pair)


def figures(study: Study, *, pair: Sequence[str] | None = None) -> dict[str, "Figure"]:
    """Return the page's plots by key: "comparison", "front", "constraints", "progress", "curves", "effects", "map".

    A plot for which the study has no data is omitted. Requires matplotlib, from the `plots` extra.
    """
    from loglip.report.matplotlib_figure import render_figure

    _validate_pair(study, pair)
    with blas.limit_to_one_thread():
        data = ReportData.from_study(study)
        effects = ConditionalEffects.from_data(data)
        charts_by_key: dict[str, Sequence[Chart | None]] = {
            "comparison": [build_comparison_chart(data)],
            "front": build_front_charts(data),
            "constraints": build_constraint_charts(data),
            "progress": build_progress_charts(data),
            "curves": build_curve_charts(data),
            "effects": build_effect_charts(effects) if effects and effects.ranked else [],
            "map": [build_heatmap(effects, pair) if effects else None],
        }
    return {key: render_figure(list(filter(None, charts))) for key, charts in charts_by_key.items() if any(charts)}


def _validate_pair(study: Study, pair: Sequence[str] | None) -> None:
    names = study.spec.space.axis_names
    is_valid = pair is None or (not isinstance(pair, str) and len(pair) == len(set(pair) & set(names)) == 2)
    checks.require(is_valid, f"pair must be two of {', '.join(names)}, got {pair!r}")
