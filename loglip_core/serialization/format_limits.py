"""Frozen bounds on the values that a checkpoint may hold.

A loader rejects a value only if it violates one of these bounds or an invariant of the state. It never compares with
a tuning constant: a stored value beyond one is clamped or kept. A bound here may be relaxed but never tightened,
because stored checkpoints would stop opening.
"""

MAX_TRIAL_COUNT = 10**15
MAX_RESULT_COUNT = 2 * MAX_TRIAL_COUNT  # Results of trials plus added results.

# Rewards are at most 1e100 in magnitude. These bounds leave room for drift corrections and for sums over all results.
MAX_MEAN = 1e110
MAX_REWARD_SCALE = 1e120
MAX_SUM_OF_SQUARES = 1e240

MAX_DEPTH_PER_AXIS = 256  # Bisections of one axis in a cursor.
MAX_ACTIVE_CELLS = 256
MAX_EVENT_SITES = 64
FIRST_CELL_TAG = 16  # Pending trials store their tags. Tags below this belong to the owner of a `CellElimination`.

MIN_WINDOW = 50  # Trials. A shorter window would hold little more than the initial design.

# The table of `hoo`, `zooming`, `ablin` and `ucb1` gets a quarter of the largest checkpoint. Besides its point, a row
# takes two doubles and three varints.
MAX_ARM_TABLE_BYTES = 16 * 2**20
ARM_ROW_BYTES = 28
