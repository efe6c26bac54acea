"""Selects a scikit-learn classifier for its handwritten digits, within a limit on the latency of a prediction.

Each model has options of its own. A trial fits on ever more training rows, and reports its error after each fit, so a
poor model is pruned before its largest and most expensive fits.

    python examples/model_selection.py [--budget 60] [--max-latency 3]
"""

import argparse
import time
import timeit
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import loglip

SPACE = {
    "model": loglip.Choice(["svm", "logistic", "forest", "neighbors"]),
    "C": loglip.Float(1e-2, 1e3, log=True, when={"model": ["svm", "logistic"]}),
    "kernel": loglip.Choice(["rbf", "poly", "linear"], when={"model": ["svm"]}),
    "gamma": loglip.Float(1e-3, 3, log=True, when={"kernel": ["rbf", "poly"]}),
    "degree": loglip.Int(2, 5, when={"kernel": ["poly"]}),
    "n_estimators": loglip.Int(3, 100, log=True, when={"model": ["forest"]}),
    "max_depth": loglip.Choice([4, 8, None], when={"model": ["forest"]}),
    "n_neighbors": loglip.Int(1, 30, log=True, when={"model": ["neighbors"]}),
}
MODELS = {
    "svm": SVC,
    "logistic": LogisticRegression,
    "forest": RandomForestClassifier,
    "neighbors": KNeighborsClassifier,
}
ROW_COUNTS = [75, 150, 300, 600, 1200]  # A step is a number of training rows.
FEATURES, LABELS = load_digits(return_X_y=True)


def train_model(trial: loglip.Trial) -> Iterator[tuple[int, Mapping[str, float]]]:
    """Yield the validation error and the latency after each fit. The last pair is the trial's result."""
    options: dict[str, Any] = dict(trial.params)
    model = MODELS[options.pop("model")](**options)
    if "random_state" in model.get_params():
        model.set_params(random_state=trial.seed)
    # Each seed has its own split, so that the recommendation is not fitted to one validation set.
    features, validation_features, labels, validation_labels = train_test_split(
        FEATURES / 16, LABELS, train_size=ROW_COUNTS[-1], stratify=LABELS, random_state=trial.seed
    )
    for row_count in ROW_COUNTS:
        model.fit(features[:row_count], labels[:row_count])
        error = 1 - model.score(validation_features, validation_labels)
        yield row_count, {"error": error, "latency": measure_latency(model, validation_features[:100])}


def measure_latency(model: Any, batch: Any) -> float:
    """Return the CPU milliseconds that `model` takes to classify `batch`."""
    return 1000 * min(timeit.repeat(lambda: model.predict(batch), timer=time.process_time, repeat=3, number=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", type=int, default=60)
    parser.add_argument("--max-latency", type=float, default=3.0, help="CPU milliseconds for a batch of 100 images")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    study = loglip.Study(
        SPACE,
        objectives={"error": "minimize"},
        outcome_constraints=[f"latency <= {args.max_latency}"],
        max_step=ROW_COUNTS[-1],
        budget=args.budget,
    )
    try:
        best = study.optimize(train_model)
    except loglip.Infeasible as error:
        raise SystemExit(str(error)) from None
    status, latency = study.status(), best.metrics["latency"]
    print(f"{status.completed} trials completed, {status.pruned} pruned, {status.failed} failed")
    print(f"recommendation: {best.params}")
    print(f"error: {best.mean:.2%} (95% interval {best.low:.2%} to {best.high:.2%})")
    print(f"latency: {latency.mean:.2f} ms (95% interval {latency.low:.2f} to {latency.high:.2f})")


if __name__ == "__main__":
    main()
