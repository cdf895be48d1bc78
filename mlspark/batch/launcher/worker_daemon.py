"""Spark's Python daemon, whose workers start with the libraries imported and end without a traceback.

An executor's Python may be of another version, which the driver can report only if this module still runs.
"""

import gc
import importlib
import os
import socket
from contextlib import suppress

from pyspark import daemon

# Imported before the fork, once for all of an executor's workers. Arrow starts threads, so each worker imports it.
_PRELOADED_MODULES = ("pyspark.worker", "numba", "scipy.sparse")

_serve = daemon.worker


def serve_quietly(connection: socket.socket, authenticated: bool) -> int:
    try:
        return _serve(connection, authenticated)
    except BrokenPipeError:
        # The session closed an idle worker's socket. Exit at once, since closing the stream would flush it again.
        os._exit(1)


if __name__ == "__main__":
    gc.disable()
    # The driver's check of the executors reports a failure.
    with suppress(Exception):
        for name in _PRELOADED_MODULES:
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
    daemon.worker = serve_quietly  # type: ignore[assignment]
    daemon.manager()
