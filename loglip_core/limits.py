"""Limits on a study's input. Each is above real use, and is checked before any work that grows with it."""

PARAMETERS = 100
NAME_LENGTH = 200
CHOICES = 100_000  # values of one Choice, or leaves of one Tree
CHOICE_LENGTH = 1_000
TREE_DEPTH = 64  # protobuf rejects messages nested 100 deep
OBJECTIVES = 8
OUTCOME_CONSTRAINTS = 32
PARAMETER_CONSTRAINTS = 200
MAX_STEP = 10**15

BUDGET = 10**15
BATCH = 10_000  # trials asked for, or results told or added, in one call
DEFAULT_PENDING = 10_000
PENDING = 100_000
LEASE_SECONDS = 365 * 24 * 3600.0
DEFAULT_LEASE_SECONDS = 24 * 3600.0  # long, since a caller that specifies no lease does not renew it
REQUEST_ID_LENGTH = 100

# A repeated request is recognized until this many later requests of its kind have been applied to the study.
RECENT_ADDITIONS = 64
RECENT_EXTENSIONS = 256
IMPORT_KEYS = 1_000
RECENT_UPDATES = 64

SPEC_REVISIONS = 256  # earlier specs with which a worker can still join
CORRECTIONS = 100  # of one trial

MAGNITUDE = 1e100  # of a reward or a bound: sums of squares must stay finite
REASON_LENGTH = 4_000  # a longer reason for a failure is truncated, not rejected
METRICS = 100  # named values logged with one result

SPEC_BYTES = 8 * 2**20  # leaves space in a checkpoint for the maximum number of pending trials
CHECKPOINT_BYTES = 64 * 2**20
MESSAGE_BYTES = CHECKPOINT_BYTES + 2**20  # of one request or response

STUDIES = 1_000_000  # in one store

# Files that the CLI and the SDK read. A pipe or a device has the same limit as a regular file.
CSV_BYTES = 128 * 2**20
CSV_LINES = 1_100_000  # a spreadsheet has at most 1,048,576 rows
CSV_LINE_LENGTH = 2**20
CSV_CELLS = 10_000_000
TOML_BYTES = 2 * SPEC_BYTES
TEMPLATE_BYTES = 256 * 2**20
CREDENTIAL_BYTES = 16 * 2**20  # of a token, key or certificate file
