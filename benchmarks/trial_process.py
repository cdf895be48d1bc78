"""Supervises a `trial.py` subprocess: reads its progress, samples its memory and enforces its timeout."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

# Listing the test cluster's processes takes 10 ms of the cores that are being timed.
_SAMPLING_INTERVAL_SECONDS = 0.3


def _is_in_container(process: psutil.Process) -> bool:
    return "CONTAINER_ID" in process.environ()


class TrialProcess:
    def __init__(self, route: str, cores: str) -> None:
        self._scratch_directory = tempfile.TemporaryDirectory()
        self._stderr_path = Path(self._scratch_directory.name, "errors")
        self._metrics: dict[str, Any] = {}
        command = [sys.executable, "-m", "benchmarks.trial", route, cores, self._scratch_directory.name]
        with self._stderr_path.open("w") as stderr_file:
            self._process = psutil.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr_file, text=True
            )
        threading.Thread(target=self._read_progress, daemon=True).start()

    def measure(self, request: str, timeout: float) -> dict[str, Any]:
        """Run the trial `request`. During timed runs, sample the peak RSS of the JVM, the driver and the workers."""
        metrics = self._metrics = {"java": 0, "driver": 0, "worker": 0}
        print(request, file=self._process.stdin, flush=True)
        while self._process.poll() is None and "warm" not in metrics:
            time.sleep(_SAMPLING_INTERVAL_SECONDS)
            if metrics.get("running"):
                metrics["timed_out"] = time.monotonic() - metrics["updated_at"] > timeout
                self._sample_memory_and_enforce_timeout(metrics)
        if "warm" not in metrics and not metrics.get("timed_out"):
            print(self._stderr_path.read_text()[-6000:], file=sys.stderr)
        return metrics

    def close(self) -> None:
        self._process.stdin.close()
        self._process.wait()
        self._scratch_directory.cleanup()

    def _sample_memory_and_enforce_timeout(self, metrics: dict[str, Any]) -> None:
        trial_pids = {self._process.pid, *(child.pid for child in self._process.children(recursive=True))}
        # The test cluster's executors are descendants of this process, but not of the trial subprocess.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                name, command = process.name(), process.cmdline()
                is_worker, is_trial_process = "pyspark.worker" in command, process.pid in trial_pids
                if name.startswith(("java", "python")) and (is_trial_process or _is_in_container(process)):
                    role = "java" if name == "java" else "worker" if is_worker else "driver"
                    metrics[role] = max(metrics[role], process.memory_info().rss >> 20)
                if metrics["timed_out"] and is_trial_process:
                    process.kill()
        if metrics["timed_out"]:
            self._process.wait()

    def _read_progress(self) -> None:
        for line in self._process.stdout:
            if line.startswith("@{"):
                self._metrics.update(updated_at=time.monotonic(), **json.loads(line[1:]))
