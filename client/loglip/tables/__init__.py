"""CSV input and output: the trial log as a table, and tables of earlier results as input to a study."""

from loglip.tables.csv_reader import read_csv
from loglip.tables.log_writer import records, write_csv

__all__ = ["read_csv", "records", "write_csv"]
