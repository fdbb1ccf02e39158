"""A user's condition, which is in Spark's SQL on every engine, as DuckDB evaluates it.

Dialects differ silently: in how they divide, index an array or round a cast. So only what is known
to mean the same is translated, and anything else is left to Spark.
"""

from typing import Any

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp

from cbir_spark.engines.embedded import sql
from cbir_spark.engines.table import invalid_filter
from cbir_spark.errors import NeedsSparkError
from cbir_spark.table import schema

_ALIKE = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren),
    *(exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between, exp.Case, exp.If, exp.Coalesce),
    *(exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.GT, exp.GTE, exp.LT, exp.LTE),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs, exp.Greatest, exp.Least),
    *(exp.Like, exp.ILike, exp.RegexpLike, exp.StartsWith, exp.EndsWith, exp.Contains),
    *(exp.Lower, exp.Upper, exp.Length),
    *(exp.CurrentDate, exp.CurrentTimestamp, exp.Interval, exp.Var, exp.DataType),
    *(exp.TsOrDsToDate, exp.Year, exp.Month, exp.Day),
)
# Spark compares a float with a decimal as a double, and DuckDB would round the decimal instead.
_WIDER = {pa.float32(): pa.float64(), pa.list_(pa.float32()): pa.list_(pa.float64())}


class Condition:
    def __init__(self, text: Any) -> None:
        if not isinstance(text, str):
            raise NeedsSparkError("A Spark column needs Spark")
        try:
            tree = sqlglot.parse_one(text, dialect="spark", into=exp.Condition)
        except sqlglot.errors.SqlglotError:
            raise invalid_filter("it is not a SQL condition") from None
        if other := next((node for node in tree.walk() if not _is_alike(node)), None):
            raise _left_to_spark(other.sql("spark"))
        named = [column.name.lower() for column in tree.find_all(exp.Column)]
        self.columns = list(dict.fromkeys(["path", *named]))  # `holds_for` needs these.
        if unknown := set(named) - set(schema.whole().names):
            raise invalid_filter(f"there is no column {min(unknown)}")
        self._text, self._sql = text, _for_duckdb(tree)
        self.holds_for(schema.whole().empty_table().select(self.columns))

    def holds_for(self, rows: pa.Table) -> pa.ChunkedArray:
        fields = [field.with_type(_WIDER.get(field.type, field.type)) for field in rows.schema]
        try:
            holds = sql.evaluate({"holds": self._sql}, t=rows.cast(pa.schema(fields)))[0]
        except duckdb.Error as error:
            raise _left_to_spark(self._text) from error
        if holds.type != pa.bool_():
            raise invalid_filter("it is neither true nor false")
        return holds


def _is_alike(node: Any) -> bool:
    if isinstance(node, exp.Bracket):
        (index,) = node.expressions
        return isinstance(index, exp.Literal) and index.is_int and not node.args.get("offset")
    if isinstance(node, exp.Cast):
        return node.to.is_type("date", "timestamptz") and node.this.is_string
    return type(node) in _ALIKE and not (isinstance(node, exp.Column) and node.table)


def _for_duckdb(tree: Any) -> str:
    whole = exp.paren(tree)  # It lets the root be replaced too.
    for item in list(whole.find_all(exp.Bracket)):  # Spark counts from 0, and DuckDB from 1.
        position = exp.Literal.number(int(item.expressions[0].name) + 1)
        item.replace(exp.Anonymous(this="list_extract", expressions=[item.this, position]))
    for like in list(whole.find_all(exp.Like, exp.ILike)):  # Only Spark has a default escape.
        escape = exp.Escape(expression=exp.Literal.string("\\"))
        like.replace(escape)
        escape.set("this", like)
    return str(whole.sql("duckdb", comments=False))


def _left_to_spark(part: str) -> NeedsSparkError:
    return NeedsSparkError(f"Only Spark can evaluate {part} in a filter")
