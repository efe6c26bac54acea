"""Find the best of 1,000 simulated adverts in 400 trials, given only their pairwise dissimilarities.

    python examples/taxonomy.py

The dissimilarity matrix is clustered into a `Tree`, so that a result for one advert also informs the estimates of
similar ones. The same adverts as a flat `Choice` are the baseline.
"""

import random

import numpy as np

import loglip

ADVERT_COUNT, BUDGET, SEED_COUNT = 1_000, 400, 3
BRANCH_COUNT = 4


def cluster(names: list[str], dissimilarity: np.ndarray) -> list[str] | dict[str, object]:
    """Build a taxonomy by recursive farthest-point clustering. Each group is named after its centre."""
    if len(names) <= BRANCH_COUNT or not dissimilarity.any():
        return names
    centres = [int(dissimilarity.sum(axis=1).argmax())]
    while len(centres) < BRANCH_COUNT and (distances := dissimilarity[centres].min(axis=0)).any():
        centres.append(int(distances.argmax()))  # The member farthest from every centre so far.
    nearest = dissimilarity[centres].argmin(axis=0)
    groups = {names[centre]: np.flatnonzero(nearest == branch) for branch, centre in enumerate(centres)}
    return {
        f"like {centre}": cluster([names[i] for i in members], dissimilarity[np.ix_(members, members)])
        for centre, members in groups.items()
    }


def simulate_adverts(seed: int) -> tuple[dict[str, float], np.ndarray]:
    """Return each advert's expected revenue and the dissimilarity matrix. Both derive from hidden features."""
    features = np.random.default_rng(seed).random((ADVERT_COUNT, 3))
    dissimilarity = np.linalg.norm(features[:, None] - features, axis=2)
    revenues = 1 - dissimilarity[np.random.default_rng([seed, 1]).integers(ADVERT_COUNT)]
    return {f"ad{i:03}": float(revenue) for i, revenue in enumerate(revenues)}, dissimilarity


def run_study(adverts: loglip.Choice, revenue: dict[str, float], seed: int) -> tuple[float, float]:
    """Return the expected revenue of the recommendation, and its mean over all trials."""
    study, total_revenue = loglip.Study({"ad": adverts}, direction="maximize", budget=BUDGET, seed=seed), 0.0
    rng = random.Random(seed)
    for trial in study:
        expected = revenue[trial.params["ad"]]
        study.tell(trial, rng.gauss(expected, 0.1))
        total_revenue += expected
    return revenue[study.best().params["ad"]], total_revenue / BUDGET


def main() -> None:
    outcomes: dict[str, list[tuple[float, float]]] = {"Tree": [], "Choice": []}
    for seed in range(SEED_COUNT):
        revenue, dissimilarity = simulate_adverts(seed)
        outcomes["Tree"].append(run_study(loglip.Tree(cluster(list(revenue), dissimilarity)), revenue, seed))
        outcomes["Choice"].append(run_study(loglip.Choice(list(revenue)), revenue, seed))
    print(f"Expected revenue, over {SEED_COUNT} catalogues. The best advert's is 1.")
    for kind, pairs in outcomes.items():
        recommended, average = np.mean(pairs, axis=0)
        print(f"{kind:>6}: recommendation {recommended:.2f}, mean trial {average:.2f}")


if __name__ == "__main__":
    main()
