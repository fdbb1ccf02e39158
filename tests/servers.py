"""Real servers on loopback, for tests and benchmarks."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
SECRET = "not-a-real-secret-4f1b"

# For a local session whose tables are tiny.
QUICK = {
    "spark.master": "local[2]",
    "spark.sql.shuffle.partitions": "2",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.codegen.wholeStage": "false",  # Compiling takes longer than running.
    "spark.sql.codegen.cache.maxEntries": "5000",
    # So does planning, and describing each plan for a UI that is off.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "100",
    "spark.python.daemon.module": "quick_daemon",
    "spark.executorEnv.PYTHONPATH": str(ROOT / "tests"),
}


def environment(**extra):
    """As in a shell where the virtual environment is active."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYSPARK_PYTHON"}
    return (
        inherited
        | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
        | extra
    )


def run(command, cwd=ROOT, check=True, **extra):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(**extra),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


@contextmanager
def process(command, log, cwd=ROOT, **extra):
    """In a process group of its own, which is killed at the end."""
    with open(log, "w") as output:
        started = subprocess.Popen(
            [str(word) for word in command],
            cwd=cwd,
            env=environment(**extra),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield started
    finally:
        with suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)
        started.wait()


def descendants(pid, word):
    """The processes below `pid` whose command line holds `word`."""
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] if any(word in part for part in child.cmdline()) else []
    return found


@contextmanager
def server(command, port, log, **extra):
    def is_listening():
        assert started.poll() is None, Path(log).read_text()[-3000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with process(command, log, **extra) as started:
        wait_until(is_listening, f"port {port}")
        yield started


@contextmanager
def connect_server(folder):
    (port,) = free_ports(1)
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.sql.warehouse.dir": folder / "warehouse",
        "spark.ui.enabled": "false",
    } | {name: value for name, value in QUICK.items() if name != "spark.master"}
    command = ["spark-submit", "--master", "local[2]", "--properties-file", "conf/spark.properties"]
    command += [f"--conf={name}={value}" for name, value in settings.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    workers = {"PYSPARK_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "tests")}
    with server(command, port, folder / "connect.log", **workers):
        yield f"sc://127.0.0.1:{port}"


class Gate:
    """A TCP relay that can delay each request, or cut everything off."""

    def __init__(self, target):
        self.delay, self.is_open, self._target = 0.0, True, target
        self._loop = asyncio.new_event_loop()
        listener = self._loop.run_until_complete(
            asyncio.start_server(self._relay, "127.0.0.1", 0, backlog=512)
        )
        self.port = listener.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
        await asyncio.gather(
            self._copy(from_client, to_server, True), self._copy(from_server, to_client, False)
        )

    async def _copy(self, reader, writer, is_request):
        with suppress(OSError):
            while (data := await reader.read(2**18)) and self.is_open:
                if is_request and data.startswith(
                    (b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")
                ):
                    await asyncio.sleep(self.delay)
                writer.write(data)
                await writer.drain()
        writer.close()


class S3:
    def __init__(self, port):
        import boto3

        self.port, self.gate = port, Gate(port)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.gate.port}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",  # deltalake ignores that switch.
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id="tester",
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
        )

    def put(self, key, content, bucket="bucket"):
        self.client.put_object(Bucket=bucket, Key=key, Body=content)
        return f"s3://{bucket}/{key}"

    def is_writable(self):
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket="bucket")
            return self.put("ready", b"yes")
        except self.client.exceptions.ClientError:
            return False


@contextmanager
def s3_server(folder):
    """SeaweedFS with one bucket, called `bucket`, behind a Gate. Anyone may read a `public`."""
    credentials = [{"accessKey": "tester", "secretKey": SECRET}]
    identity = {
        "name": "tester",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    anyone = {"name": "anonymous", "actions": ["Read:public", "List:public"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, anyone]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        "weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]
    command += [
        f"-dir={folder}",
        f"-s3.config={folder / 's3.json'}",
        "-s3.port.iceberg=0",
        "-volume.max=64",
        "-master.volumeSizeLimitMB=512",
        "-master.raftHashicorp",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with server(command, ports["s3.port"], folder / "weed.log", cwd=folder):
        s3 = S3(ports["s3.port"])
        wait_until(s3.is_writable, "S3")
        yield s3
