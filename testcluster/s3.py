"""An S3 endpoint: moto's server on a free loopback port."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep
from urllib.request import ProxyHandler, Request, build_opener

_START_TIMEOUT_SECONDS = 120
# Serves until its standard input closes, so that it cannot outlive a killed parent.
_SERVER_PROGRAM = """
import os, sys
from moto.server import ThreadedMotoServer
from werkzeug.serving import WSGIRequestHandler
# Werkzeug and its base class both answer `Expect: 100-continue`, and the AWS SDK takes the second for an error.
WSGIRequestHandler.handle_expect_100 = lambda _: True
ThreadedMotoServer("127.0.0.1", int(sys.argv[1])).start()
sys.stdin.read()
os._exit(0)
"""


@contextmanager
def start_s3(directory: Path, bucket: str) -> Iterator[dict[str, str]]:
    """Start the server with an empty `bucket`, and yield its S3A client settings."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-c", _SERVER_PROGRAM, str(port)]
    with (
        open(directory / "s3.log", "w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as server,
    ):
        try:
            _create_bucket(f"{endpoint}/{bucket}")
            # With a region and static credentials, the SDK does not query the instance metadata service.
            yield {
                "fs.s3a.endpoint": endpoint,
                "fs.s3a.endpoint.region": "us-east-1",
                "fs.s3a.path.style.access": "true",
                "fs.s3a.connection.ssl.enabled": "false",
                "fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
                "fs.s3a.access.key": "test-access-key",
                "fs.s3a.secret.key": "test-secret-key",
            }
        finally:
            server.kill()


def _create_bucket(url: str) -> None:
    deadline = monotonic() + _START_TIMEOUT_SECONDS
    while True:
        try:
            build_opener(ProxyHandler({})).open(Request(url, method="PUT")).close()
            return
        except OSError:
            if monotonic() > deadline:
                raise
            sleep(0.2)
