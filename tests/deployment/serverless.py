"""Runs source-format notebooks through a Connect client that refuses what serverless refuses.

    python serverless.py REMOTE WIDGETS_AS_JSON NOTEBOOK...

It prints a line of JSON for each thing that a cell shows.
"""

import ast
import json
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

from pyspark.sql import SparkSession
from pyspark.sql.connect.catalog import Catalog
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.session import SparkSession as ConnectSession

SETTINGS = (
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.shuffle.partitions",
    "spark.sql.ansi.enabled",
    "spark.sql.session.timeZone",
)


class NotOnServerlessError(BaseException):
    """Not an Exception, so that nothing can swallow it."""


def forbid(owner, name, when=lambda *arguments: True):
    allowed = getattr(owner, name)

    def guarded(self, *arguments, **options):
        from_pyspark = sys._getframe(1).f_globals.get("__name__", "").startswith("pyspark")
        if when(*arguments) and not from_pyspark:
            raise NotOnServerlessError(name, arguments)
        return allowed(self, *arguments, **options)

    setattr(owner, name, guarded)


def restrict():
    """Connect itself lacks sparkContext, RDDs, the JVM, accumulators and broadcast variables."""
    os.environ["DATABRICKS_RUNTIME_VERSION"] = "client.4"
    for name in (
        "cache",
        "persist",
        "unpersist",
        "checkpoint",
        "localCheckpoint",
        "createGlobalTempView",
        "createOrReplaceGlobalTempView",
    ):
        forbid(DataFrame, name)
    for name in ("cacheTable", "uncacheTable", "clearCache", "refreshTable", "refreshByPath"):
        forbid(Catalog, name)
    for name in ("set", "get"):
        forbid(RuntimeConf, name, lambda key, *_: key not in SETTINGS)
    forbid(
        ConnectSession,
        "sql",
        lambda text, *_: re.match(r"\s*(CACHE|UNCACHE|REFRESH|SET)\b", text, re.IGNORECASE),
    )
    forbid(ConnectSession, "stop")


def show(value):
    if isinstance(value, DataFrame):
        value = value.toPandas()
    html = getattr(value, "_repr_html_", lambda: None)() or ""
    print(
        json.dumps(
            {"type": type(value).__name__, "images": html.count("<img"), "text": repr(value)}
        )
    )


def run(notebook, spark, values):
    widgets = SimpleNamespace(
        text=lambda name, default, label: values.setdefault(name, default), get=values.__getitem__
    )
    names = {
        "spark": spark,
        "dbutils": SimpleNamespace(widgets=widgets),
        "display": show,
        "print": show,
    }
    for cell in Path(notebook).read_text().split("# COMMAND ----------"):
        statements = ast.parse(cell).body
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        exec(compile(ast.Module(statements, []), notebook, "exec"), names)
        value = last and eval(compile(ast.Expression(last.value), notebook, "eval"), names)
        if value is not None and not ast.unparse(last).startswith("dbutils"):
            show(value)


if __name__ == "__main__":
    session = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
    assert session.conf.get("spark.sql.ansi.enabled") == "true"
    restrict()
    for file in sys.argv[3:]:
        run(file, session, json.loads(sys.argv[2]))
