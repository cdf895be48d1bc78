"""The options of a job's JVMs, and their standard error."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from mlspark.batch.launcher.submit_arguments import get_site_conf_directory

# Names the terminal of `spark-submit.sh`, which a job under spark-submit cannot otherwise reach.
TERMINAL_VARIABLE = "MLSPARK_TERMINAL"

# Lines that the JVM and Spark print regardless of the log configuration.
_BANNER = re.compile(
    rb"WARNING: (Using incubator modules|package sun\.security\.action )"
    rb"|Setting default log level|To adjust logging level"
)


# A job's JVM is short-lived, and by default its C2 compiler occupies a core with code that runs only at start-up.
DELAYED_JIT_OPTIONS = (
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=12000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=400000",
)
# These precede the site's own options, which therefore win. An application master only requests containers.
CONTAINER_JVM_OPTIONS = {
    "spark.executor.defaultJavaOptions": DELAYED_JIT_OPTIONS,
    "spark.yarn.am.extraJavaOptions": ("-XX:TieredStopAtLevel=1",),
}
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def build_jvm_environment() -> dict[str, str]:
    """Return the variables to add: a 2 GB heap, a quick start and a quiet log. The site's own settings win."""
    options = list(DELAYED_JIT_OPTIONS)
    if _HUGE_PAGES.exists() and "[madvise]" in _HUGE_PAGES.read_text():
        options.append("-XX:+UseTransparentHugePages")
    if not (get_site_conf_directory() / "log4j2.properties").exists():
        options.append(f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}")
    return {
        "SPARK_DRIVER_MEMORY": os.environ.get("SPARK_DRIVER_MEMORY", "2g"),
        "SPARK_SUBMIT_OPTS": " ".join([*options, os.environ.get("SPARK_SUBMIT_OPTS", "")]),
    }


def relay_errors(lines: Iterable[bytes]) -> None:
    """Copy the JVM's standard error to ours, without its banners."""
    for line in lines:
        if not _BANNER.match(line):
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()
