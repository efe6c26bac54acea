"""Study fixtures for the report tests, and a parser for the page."""

import math
from html.parser import HTMLParser

import numpy as np

import loglip

SQUARE = {"x": loglip.Float(0, 1), "y": loglip.Float(0, 1)}
MARKUP_STRINGS = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "$(rm) $\\bad{ =1+1",
    "</svg><b>&amp;",
]


def evaluate_cone(params):
    return 1 - math.dist((params["x"], params["y"]), (0.3, 0.6))


def create_random_study(space, objective, count, *, noise=0.0, direction="maximize", seed=0, **options):
    """Return a study with `count` added results at random points, independent of any algorithm's proposals."""
    study = loglip.Study(space, direction=direction, log=True, **options)
    rng = np.random.default_rng(seed)
    configurations = [
        {name: parameter.to_value(rng.random()) for name, parameter in study.spec.space.items()} for _ in range(count)
    ]
    study.add((params, objective(params) + noise * rng.normal()) for params in configurations)
    return study


def run_study(space, objective, count, *, noise=0.0, direction="maximize", log=True, **options):
    """Create and complete a study. If `objective` returns a string, the trial fails with that reason."""
    return complete_study(loglip.Study(space, direction=direction, budget=count, log=log, **options), objective, noise)


def complete_study(study, objective, noise=0.0):
    rng = np.random.default_rng(0)
    for trial in study:
        result = objective(trial.params)
        if isinstance(result, str):
            study.fail(trial, result)
        else:
            study.tell(trial, result + noise * rng.normal(), metrics={"twice": 2 * result})
    return study


def create_markup_study():
    """Return a study with markup, quotes and formulas in its names, values and failure reason."""
    space = {MARKUP_STRINGS[0]: loglip.Choice(MARKUP_STRINGS), MARKUP_STRINGS[2]: loglip.Float(0, 1)}
    study = create_random_study(
        space, lambda params: MARKUP_STRINGS.index(params[MARKUP_STRINGS[0]]) + params[MARKUP_STRINGS[2]], 40
    )
    study.fail(study.ask(), "\n".join(MARKUP_STRINGS))
    return study


class ParsedPage(HTMLParser):
    """Collects a page's tags, its attributes and the text of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.sections, self._section = set(), [], {"": ""}, ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "section":
            self._section = dict(attributes)["id"]
            self.sections[self._section] = ""

    def handle_data(self, data):
        self.sections[self._section] += data + " "
