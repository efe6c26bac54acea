"""A one-parameter study and its objective function."""

import loglip


def create_line_study(budget, create_study=loglip.Study, **options):
    return create_study({"x": loglip.Float(0, 1)}, direction="maximize", budget=budget, log=True, **options)


def evaluate_cone(trial):
    return 1 - abs(trial.params["x"] - 0.3)
