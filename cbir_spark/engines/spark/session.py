"""Finding or starting the SparkSession that a command runs on."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cbir_spark.engines.dataframes import SparkSession
from cbir_spark.engines.pool import KEEPS_PAGES
from cbir_spark.engines.spark import faults
from cbir_spark.errors import CbirError
from cbir_spark.files.filesystems import Storage
from cbir_spark.files.paths import on_databricks
from cbir_spark.interrupts import handler_kept
from cbir_spark.progress import Progress, to_standard_error

# conf/spark.properties holds the same for spark-submit, with the reason for each.
SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.jars.excludes": (
        "org.apache.hadoop:hadoop-client-api,org.apache.hadoop:hadoop-client-runtime,"
        "org.apache.parquet:parquet-hadoop,org.apache.logging.log4j:log4j-core,"
        "org.apache.logging.log4j:log4j-api,org.apache.logging.log4j:log4j-slf4j2-impl"
    ),
    "spark.driver.memory": "3g",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    **{f"spark.executorEnv.{name}": value for name, value in KEEPS_PAGES.items()},
    "spark.databricks.delta.snapshotPartitions": "2",
    "spark.databricks.delta.dataSkippingStringPrefixLength": "512",
    "spark.databricks.delta.optimize.maxFileSize": "268435456",
    "spark.databricks.delta.optimize.minFileSize": "67108864",
    "spark.hadoop.parquet.block.size": "16777216",
    "spark.hadoop.parquet.page.row.count.limit": "512",
    "spark.hadoop.parquet.columnindex.truncate.length": "512",
    "spark.hadoop.parquet.enable.dictionary": "false",
    "spark.hadoop.parquet.page.verify-checksum.enabled": "true",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "8",
    "spark.ui.showConsoleProgress": "false",
}

OLDEST_SPARK = (3, 5)
# By Spark's major version. Its Hadoop decides which AWS SDK there is.
_JAVA = {3: (8, 11, 17), 4: (17, 21)}
_DEFAULT_CHAIN = {
    3: "com.amazonaws.auth.DefaultAWSCredentialsProviderChain",
    4: "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
}


def check_session(spark: SparkSession) -> None:
    """Check that it is new enough, and has Delta."""
    _check_version(spark.version)
    if on_databricks():
        return
    with suppress(Exception):  # Databricks Connect may refuse to show a setting.
        if "Delta" in (spark.conf.get("spark.sql.extensions", None) or ""):
            return
    try:
        spark.sql("DESCRIBE DETAIL cbir_no_such_table").collect()
    except Exception as error:
        if "`DETAIL`" in str(error):  # Without Delta's grammar, that is taken for the table.
            raise CbirError(faults.NO_DELTA) from None


def _check_version(spark_version: str) -> None:
    if _numbers(spark_version) < OLDEST_SPARK:
        raise CbirError(f"This is Spark {spark_version}: use Spark 3.5 or 4.")


def _numbers(spark_version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", spark_version)[:2]))


def _major_version() -> int:
    import pyspark

    return min(_numbers(pyspark.__version__)[0], 4)


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ and not on_databricks()


def is_provided() -> bool:
    """Say whether a cluster is at hand: through spark-submit, Databricks or a Connect server."""
    return is_submitted() or on_databricks() or "SPARK_REMOTE" in os.environ


@cache
def standard_error() -> Progress:
    """spark-submit merges Python's standard error into its output, so go through the JVM's."""
    if not is_submitted():
        return to_standard_error
    from pyspark.java_gateway import launch_gateway

    # This joins the running JVM.
    stream = launch_gateway().jvm.System.err  # type: ignore[no-untyped-call]
    return lambda message: stream.println(message)


@contextmanager
def spark_session(
    progress: Progress, s3: bool = False, catalog: bool = False
) -> Iterator[SparkSession]:
    """Give the session of the notebook, Connect server or spark-submit, or else a local one."""
    _check_installed()
    from pyspark.sql import SparkSession

    active = SparkSession.getActiveSession()
    if active or on_databricks() or "SPARK_REMOTE" in os.environ:
        yield active or SparkSession.builder.getOrCreate()  # Someone else's, so never stopped.
        return
    # Spark's default catalog forgets its tables when the process ends.
    settings = {"spark.sql.catalogImplementation": "hive"} if catalog else {}
    if is_submitted():
        with handler_kept():
            spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
    else:
        _check_java()
        progress("Starting Spark")
        spark = start_local(settings, s3)
    try:
        yield spark
    finally:
        spark.stop()


def local_spark(*, s3: bool = False, settings: Mapping[str, str] | None = None) -> SparkSession:
    """Start a SparkSession on this machine, with Delta and the settings that an index needs.

    Args:
        s3: Whether it must reach a table on S3, which takes some large JARs.
        settings: Further Spark settings, which take precedence.

    Example:
        >>> index = ImageIndex(local_spark(), "photo-index")
    """
    _check_installed()
    _check_java()
    return start_local(settings or {}, s3)


def _check_installed() -> None:
    if find_spec("pyspark") is None:
        raise CbirError("This needs Spark: install cbir-spark[spark].")
    import pyspark

    _check_version(pyspark.__version__)


def local_settings(s3: bool = False) -> dict[str, str]:
    cores = os.cpu_count() or 1
    settings = SETTINGS | {
        "spark.master": "local[*, 2]",  # A task whose worker dies gets a second try.
        "spark.app.name": "cbir",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": str(2 * cores),
        "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC",
    }
    if folder := os.environ.get("CBIR_JARS"):
        jars = sorted(map(str, Path(folder).glob("*.jar")))
        if not jars:
            raise CbirError(
                f"CBIR_JARS names {folder}, which holds no JARs: put Delta's there, or unset it."
            )
        settings["spark.driver.extraClassPath"] = os.pathsep.join(jars)
    else:
        settings["spark.jars.packages"] = ",".join(_packages(s3))
    return settings | (_s3a_settings() if s3 else {})


def start_local(extra: Mapping[str, str], s3: bool = False) -> SparkSession:
    from pyspark.sql import SparkSession

    settings: dict[str, Any] = {**local_settings(s3), **extra}
    builder = SparkSession.builder.config(map=settings)
    is_local = settings["spark.master"].startswith("local")
    with handler_kept(), _launch_environment(is_local), _standard_error_to_log() as log:
        try:
            spark = builder.getOrCreate()
        except Exception as error:
            unresolved = "unresolved dependency" in log.read_text(errors="replace")
            jars = "Maven Central did not serve its JARs: put them in a folder named by CBIR_JARS"
            advice = jars if unresolved else "check Java and Spark's settings"
            raise CbirError(f"Spark did not start ({advice}). Its log is {log}.") from error
    log.unlink()  # Later errors reach Python whole, and a nightly job must not fill the disk.
    return spark


def storage_of(spark: SparkSession) -> Storage:
    if on_databricks():  # Serverless refuses to show settings, and storage is not set up by them.
        return Storage.configured()
    return Storage.configured(lambda name: spark.conf.get(f"spark.hadoop.fs.s3a.{name}", None))


def _packages(s3: bool) -> list[str]:
    import pyspark

    if find_spec("delta") is None:
        raise CbirError("This needs Delta: install cbir-spark[spark].")
    spark_line, delta = pyspark.__version__.rsplit(".", 1)[0], version("delta-spark")
    # From Delta 4.1 the artifact names its Spark.
    scala = "2.12" if _major_version() == 3 else "2.13"
    build = scala if _numbers(delta) < (4, 1) else f"{spark_line}_{scala}"
    packages = [f"io.delta:delta-spark_{build}:{delta}"]
    if s3:  # hadoop-aws must equal the Hadoop that Spark bundles.
        (client,) = Path(pyspark.__file__).parent.glob("jars/hadoop-client-api-*.jar")
        packages.append(f"org.apache.hadoop:hadoop-aws:{client.stem.rsplit('-', 1)[1]}")
    return packages


def _s3a_settings() -> dict[str, str]:
    """Make Spark find S3 as every other AWS tool does. No secret passes through here."""
    storage, hadoop = Storage.configured(), "org.apache.hadoop.fs.s3a"
    in_settings = f"{hadoop}.TemporaryAWSCredentialsProvider,{hadoop}.SimpleAWSCredentialsProvider"
    unsigned = f"{hadoop}.AnonymousAWSCredentialsProvider"
    settings = {
        "aws.credentials.provider": f"{in_settings},{_DEFAULT_CHAIN[_major_version()]},{unsigned}",
        "endpoint": storage.endpoint,
        "endpoint.region": storage.region,
        "path.style.access": "true" if storage.endpoint else None,
        "attempts.maximum": "3",  # The defaults go on for many minutes when S3 is away.
        "retry.limit": "3",
        "retry.throttle.limit": "9",
        "retry.throttle.interval": "100ms",
    }
    return {f"spark.hadoop.fs.s3a.{name}": value for name, value in settings.items() if value}


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=f"{home}/bin" if home else None)
    banner = (
        subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    )
    found, allowed = re.search(r'version "(?:1\.)?(\d+)', banner), _JAVA[_major_version()]
    if not found or not allowed[0] <= int(found[1]) <= allowed[-1]:
        raise CbirError(
            f"Spark needs Java {' or '.join(map(str, allowed))}, and found "
            f"{'version ' + found[1] if found else 'none'}: "
            "install it, and set JAVA_HOME or PATH to it."
        )


@contextmanager
def _launch_environment(is_local: bool) -> Iterator[None]:
    """Set what the JVM inherits, and take it back once that has started."""
    # Only this Python is sure to have the package. The PATH's has not, unless it is activated.
    pythons = dict.fromkeys(("PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON"), sys.executable)
    # PySpark sets the last two itself, and assumes the same values where they are absent.
    defaults = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_AUTH_SOCKET_TIMEOUT": "15",
        "SPARK_BUFFER_SIZE": "65536",
    }
    before = {name: os.environ[name] for name in pythons | defaults if name in os.environ}
    os.environ.update(pythons | defaults | before | (pythons if is_local else {}))
    try:
        yield
    finally:
        for name in pythons | defaults:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _standard_error_to_log() -> Iterator[Path]:
    """The JVM inherits this stream, so its noise goes to the file for as long as it lives."""
    descriptor, name = tempfile.mkstemp(prefix="cbir-spark-", suffix=".log")
    original = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield Path(name)
    finally:
        os.dup2(original, 2)
        os.close(original)
        os.close(descriptor)
