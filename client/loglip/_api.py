"""The public names of the `loglip` package."""

from loglip.buffered.blocking import BufferedStudy
from loglip.evaluation.loop import RunsFailed
from loglip.remote.client import Client, connect
from loglip.study import Study
from loglip.tables import read_csv, records, write_csv
from loglip_core.algorithms.ablin import ABLiN
from loglip_core.algorithms.guided import Guided
from loglip_core.algorithms.hoo import Hoo
from loglip_core.algorithms.logli import LogLi
from loglip_core.algorithms.logli_paper import LogLiPaper
from loglip_core.algorithms.ucb1 import Ucb1
from loglip_core.algorithms.zooming import Zooming
from loglip_core.errors import (
    AccessDenied,
    AlreadyExists,
    BadCheckpoint,
    Finished,
    Infeasible,
    InvalidInput,
    LimitExceeded,
    LoglipError,
    NotFound,
    NothingNow,
    StorageError,
    Unavailable,
)
from loglip_core.space import Choice, Float, Int, Tree
from loglip_core.trial import Correction, Estimate, Interval, Measurement, Record, Status, Step, Summary, Trial

__all__ = [
    "ABLiN",
    "AccessDenied",
    "AlreadyExists",
    "BadCheckpoint",
    "BufferedStudy",
    "Choice",
    "Client",
    "Correction",
    "Estimate",
    "Finished",
    "Float",
    "Guided",
    "Hoo",
    "Infeasible",
    "Int",
    "Interval",
    "InvalidInput",
    "LimitExceeded",
    "LogLi",
    "LogLiPaper",
    "LoglipError",
    "Measurement",
    "NotFound",
    "NothingNow",
    "Record",
    "RunsFailed",
    "Status",
    "Step",
    "StorageError",
    "Study",
    "Summary",
    "Tree",
    "Trial",
    "Ucb1",
    "Unavailable",
    "Zooming",
    "connect",
    "read_csv",
    "records",
    "write_csv",
]
