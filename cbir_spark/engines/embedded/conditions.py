"""A user's condition, which is in Spark's SQL on every engine, as DuckDB evaluates it.

Dialects differ silently: in how they divide, index an array, or compare a number with text. So only
what is known to mean the same, on operands of the right kinds, is translated. Spark gets the rest.
"""

import re
from enum import Enum, auto
from typing import Any

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp

from cbir_spark.engines.embedded import sql
from cbir_spark.engines.table import invalid_filter
from cbir_spark.errors import NeedsSparkError
from cbir_spark.table import schema


class _Kind(Enum):
    TRUTH = auto()
    NUMBER = auto()
    TEXT = auto()
    TIME = auto()
    INTERVAL = auto()
    ARRAY = auto()
    BYTES = auto()


_ANY = None  # Operands of any one kind. As a result, it stands for theirs.
_COMPARISONS = exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.GT, exp.GTE, exp.LT, exp.LTE
_MATCHES = exp.Like, exp.ILike, exp.RegexpLike, exp.StartsWith, exp.EndsWith, exp.Contains
# The kind of each operation's operands, and that of its result.
_SIGNATURES: dict[type, tuple[_Kind | None, _Kind | None]] = {
    operation: signature
    for operations, signature in [
        ((exp.And, exp.Or, exp.Not), (_Kind.TRUTH, _Kind.TRUTH)),
        ((*_COMPARISONS, exp.Is, exp.In, exp.Between), (_ANY, _Kind.TRUTH)),
        ((exp.Paren, exp.Coalesce, exp.Greatest, exp.Least), (_ANY, _ANY)),
        ((exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs), (_Kind.NUMBER, _ANY)),
        (_MATCHES, (_Kind.TEXT, _Kind.TRUTH)),
        ((exp.Lower, exp.Upper), (_Kind.TEXT, _Kind.TEXT)),
        ((exp.Length,), (_Kind.TEXT, _Kind.NUMBER)),
        ((exp.CurrentDate, exp.CurrentTimestamp, exp.TsOrDsToDate), (_Kind.TIME, _Kind.TIME)),
        ((exp.Year, exp.Month, exp.Day), (_Kind.TIME, _Kind.NUMBER)),
    ]
    for operation in operations
}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?")
# Java reads these otherwise: nested classes, the edges of words, and letter case beyond ASCII.
_JAVAS_OWN = re.compile(r"\[[^]]*(\[|&&)|\\[bB]|\(\?\w*i.*[^\0-\x7f]")
# Spark turns these letters into two, and DuckDB into one.
_SPELT_OUT = {exp.Upper: ("ß", "SS"), exp.Lower: ("İ", "i\u0307"), exp.ILike: ("İ", "i\u0307")}
# Spark compares a float with a decimal as a double, and DuckDB would round the decimal instead.
_WIDER = {pa.float32(): pa.float64(), pa.list_(pa.float32()): pa.list_(pa.float64())}


class Condition:
    def __init__(self, text: Any) -> None:
        if not isinstance(text, str):
            raise NeedsSparkError("A Spark column needs Spark")
        try:
            parsed = sqlglot.parse_one(text, dialect="spark", into=exp.Condition)
        except sqlglot.errors.SqlglotError:
            parsed = None
        if parsed is None or isinstance(parsed, exp.Block):
            raise invalid_filter("it is not a SQL condition")
        tree = exp.paren(parsed).transform(_spell_out_now)  # Now the root can be replaced too.
        if _kind_of(tree) not in (_Kind.TRUTH, None):
            raise invalid_filter("it is neither true nor false")
        named = [column.name.lower() for column in tree.find_all(exp.Column)]
        self.columns = list(dict.fromkeys(["path", *named]))  # `holds_for` needs these.
        self._text, self._sql = text, _for_duckdb(tree)

    def holds_for(self, rows: pa.Table) -> pa.ChunkedArray:
        fields = [field.with_type(_WIDER.get(field.type, field.type)) for field in rows.schema]
        try:
            holds = sql.evaluate({"holds": self._sql}, t=rows.cast(pa.schema(fields)))[0]
        except duckdb.Error as error:
            raise _left_to_spark(self._text) from error
        return holds.cast(pa.bool_())


def _spell_out_now(node: Any) -> Any:
    is_now = isinstance(node, exp.Anonymous) and node.name.lower() == "now" and not node.expressions
    return exp.CurrentTimestamp() if is_now else node


def _kind_of(node: Any) -> _Kind | None:
    """Return an expression's kind, or None for NULL. Raise if only Spark can evaluate it."""
    operands = list(node.iter_expressions())
    match node:
        case exp.Null():
            return None
        case exp.Boolean():
            return _Kind.TRUTH
        case exp.Literal():
            return _Kind.TEXT if node.is_string else _Kind.NUMBER
        case exp.Column() if not node.table:
            return _kind_of_column(node.name.lower())
        case exp.Interval() if isinstance(node.this, exp.Literal):
            return _Kind.INTERVAL
        case exp.Add() | exp.Sub() if _kind_of(node.expression) == _Kind.INTERVAL:
            if (kind := _kind_of(node.this)) in (_Kind.TIME, _Kind.INTERVAL):
                return kind
        case exp.Bracket() if operands[1].is_int and not node.args.get("offset"):
            if _kind_of(node.this) == _Kind.ARRAY and operands[1].to_py() >= 0:
                return _Kind.NUMBER
        case exp.Cast() if node.to.is_type("date", "timestamptz"):
            return _common_kind(node, [node.this], _Kind.TIME)
        case exp.If() | exp.Case() if isinstance(node, exp.If) or not node.this:
            branches = node.args.get("ifs") or [node]
            _common_kind(node, [branch.this for branch in branches], _Kind.TRUTH)
            values = [one.args.get(name) for one in branches for name in ("true", "false")]
            return _common_kind(node, [*filter(None, [*values, node.args.get("default")])], _ANY)
        case exp.RegexpLike() if not operands[1].is_string or _JAVAS_OWN.search(operands[1].name):
            pass
        case exp.Div() if _is_rounded(node):
            pass
        case _ if type(node) in _SIGNATURES:
            wanted, result = _SIGNATURES[type(node)]
            common = _common_kind(node, operands, wanted)
            return result or common
    raise _left_to_spark(node.sql("spark"))


def _is_rounded(quotient: Any) -> bool:
    """Say whether Spark would round it as a decimal, where that can show: not beside a literal."""
    literals = (one for one in quotient.find_all(exp.Literal) if one.is_number)
    if not any(re.fullmatch(r"\d*\.\d*", one.name) for one in literals):
        return False
    outer = quotient.parent
    while isinstance(outer, exp.Paren):
        outer = outer.parent
    others = (
        (one for one in outer.iter_expressions() if one.unnest() is not quotient) if outer else ()
    )
    return not (
        isinstance(outer, (*_COMPARISONS, exp.Between)) and all(one.is_number for one in others)
    )


def _common_kind(node: Any, operands: list[Any], wanted: _Kind | None) -> _Kind | None:
    """Return the one kind of all the operands. Beside a time, a date in quotes is a time too."""
    kinds = [_kind_of(operand) for operand in operands]
    if _Kind.TIME in (wanted, *kinds):
        is_time = (one.is_string and _ISO_TIME.fullmatch(one.name) for one in operands)
        kinds = [_Kind.TIME if flag else kind for flag, kind in zip(is_time, kinds, strict=True)]
    if len(found := {wanted, *kinds} - {None}) > 1:
        raise _left_to_spark(node.sql("spark"))
    return next(iter(found), None)


def _kind_of_column(name: str) -> _Kind:
    if name not in schema.whole().names:
        raise invalid_filter(f"there is no column {name}")
    stored = schema.whole().field(name).type
    tests = {
        _Kind.TRUTH: pa.types.is_boolean,
        _Kind.TEXT: pa.types.is_string,
        _Kind.TIME: pa.types.is_timestamp,
        _Kind.ARRAY: pa.types.is_list,
        _Kind.BYTES: pa.types.is_binary,
    }
    return next((kind for kind, test in tests.items() if test(stored)), _Kind.NUMBER)


def _for_duckdb(tree: Any) -> str:
    for item in list(tree.find_all(exp.Bracket)):  # Spark counts from 0, and DuckDB from 1.
        position = exp.Literal.number(item.expressions[0].to_py() + 1)
        item.replace(exp.Anonymous(this="list_extract", expressions=[item.this, position]))
    for mapping in list(tree.find_all(*_SPELT_OUT)):
        for side in mapping.args.keys() & {"this", "expression"}:
            operands = [mapping.args[side], *map(exp.Literal.string, _SPELT_OUT[type(mapping)])]
            mapping.set(side, exp.Anonymous(this="replace", expressions=operands))
    for like in list(tree.find_all(exp.Like, exp.ILike)):  # Only Spark has a default escape.
        _wrap(like, exp.Escape(expression=exp.Literal.string("\\")))
    for total in list(tree.find_all(exp.Add)):  # INTERVAL 1 DAY 2 HOURS is a sum with no brackets.
        _wrap(total, exp.Paren())
    return str(tree.sql("duckdb", comments=False))


def _wrap(node: Any, outer: Any) -> None:
    node.replace(outer)
    outer.set("this", node)


def _left_to_spark(part: str) -> NeedsSparkError:
    return NeedsSparkError(f"Only Spark can evaluate {part} in a filter")
