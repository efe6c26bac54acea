"""Runs SQL on a store's database directly, bypassing loglip."""

import contextlib
import sqlite3

import psycopg


def execute_sql(location, statement, *parameters):
    """Commit `statement`, and return its rows if it has any columns."""
    is_postgres = "://" in str(location)
    with contextlib.closing((psycopg if is_postgres else sqlite3).connect(location)) as connection:
        cursor = connection.execute(statement.replace("?", "%s" if is_postgres else "?"), parameters)
        rows = cursor.fetchall() if cursor.description else None
        connection.commit()
        return rows
