"""A sequential probability ratio test (Wald) for statistical requirements of the form "holds in 90% of studies".

A test states what one study must achieve, and `assert_success_rate` runs seeds until the evidence is decisive. Correct
code usually takes three seeds. To run every such test on other seeds, set FIRST_TEST_SEED in the environment.
"""

import itertools
import os

REQUIRED_RATE = 0.9
FALSE_ALARM_RATE = 0.001  # Of each call, if the true success rate is at least REQUIRED_RATE (Ville's inequality).
MISS_RATE = 0.05  # Of each call, if the true success rate is at most `defective_rate`.
FIRST_SEED = int(os.environ.get("FIRST_TEST_SEED", "0"))


def assert_success_rate(is_success, defective_rate=0.3):
    """Fail if `is_success(seed)` is true for fewer than REQUIRED_RATE of all seeds.

    A higher `defective_rate` detects a smaller shortfall, and takes more seeds.
    """
    likelihood_ratio, failed_seeds = 1.0, []
    for count, seed in enumerate(itertools.count(FIRST_SEED), 1):
        if is_success(seed):
            likelihood_ratio *= defective_rate / REQUIRED_RATE
        else:
            likelihood_ratio *= (1 - defective_rate) / (1 - REQUIRED_RATE)
            failed_seeds.append(seed)
        if likelihood_ratio <= MISS_RATE:
            return
        assert likelihood_ratio < 1 / FALSE_ALARM_RATE, f"of {count} seeds, these failed: {failed_seeds}"
