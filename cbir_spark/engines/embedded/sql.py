"""Evaluating SQL expressions on Arrow rows, with DuckDB."""

import threading
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cbir_spark.table.migrations import Assignment, Computed

# A user's condition must reach no file and no network.
_SETTINGS = {"enable_external_access": False, "autoinstall_known_extensions": False, "threads": 1}
_thread = threading.local()


def evaluate(expressions: Mapping[str, str], **tables: pa.Table) -> pa.Table:
    """Return the expressions' values for each row. The tables' rows are lined up by position."""
    connection = _connection()
    selected = ", ".join(f'{sql} AS "{name}"' for name, sql in expressions.items())
    try:
        for name, rows in tables.items():
            connection.register(name, rows)
        query = f"SELECT {selected} FROM {' POSITIONAL JOIN '.join(tables)}"
        return connection.sql(query).to_arrow_table()
    finally:
        for name in tables:
            connection.unregister(name)


def assigned(rows: pa.Table, assignment: Assignment) -> pa.Table:
    """Return the rows with new values in these columns."""
    in_sql = {name: value for name, value in assignment.items() if isinstance(value, str)}
    values = columns_of(evaluate(in_sql, t=rows)) if in_sql else {}
    for name, value in assignment.items():
        if isinstance(value, Computed):
            values[name] = value.function(rows.select(value.inputs))
    return replaced(rows, values)


def columns_of(rows: pa.Table) -> dict[str, Any]:
    return dict(zip(rows.column_names, rows.columns, strict=True))


def replaced(rows: pa.Table, values: Mapping[str, Any]) -> pa.Table:
    """Return the rows with other columns, which take the types of those that they replace."""
    for name, column in values.items():
        position = rows.schema.get_field_index(name)
        field = rows.field(position)
        is_null = column.null_count == len(column)  # SQL's NULL has a type that may not cast.
        typed = pa.nulls(len(rows), field.type) if is_null else column.cast(field.type)
        rows = rows.set_column(position, field, typed)
    return rows


def _connection() -> Any:
    if not hasattr(_thread, "connection"):
        import duckdb

        _thread.connection = duckdb.connect(config=dict(_SETTINGS))
    return _thread.connection
