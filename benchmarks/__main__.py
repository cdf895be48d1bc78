"""Benchmark mlspark and its peers, and print a Markdown table of time, speedup, quality and peak memory."""

import argparse
import os
import pkgutil
import re
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from benchmarks import suites
from benchmarks.cases import Contender, MissingDataError, load_cases
from benchmarks.trial_process import TrialProcess
from testcluster.cluster import start_cluster


def main() -> None:
    suite_names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="benchmarks/run.sh", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(suite_names)} (default: all)")
    parser.add_argument("--case", default="", help="only the cases whose name matches this pattern")
    parser.add_argument("--only", default="", help="only the contenders whose name matches this pattern")
    parser.add_argument(
        "--route",
        choices=("node", "viewfs", "cluster"),
        default="node",
        help="viewfs: a file system that only Hadoop can open; cluster: the test cluster's YARN and HDFS",
    )
    parser.add_argument("--cores", default="*", help="CPU affinity limit for every process, Linux only (default: all)")
    parser.add_argument("--max-ratio", type=float, help="stop a slow peer at this multiple of mlspark's time")
    options = parser.parse_args()
    if options.cores != "*":
        # Child processes inherit the affinity, including the test cluster's.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(options.cores)])
    with ExitStack() as stack:
        if options.route == "cluster":
            os.environ.update(stack.enter_context(start_cluster(hdfs_block_size="128m")).build_environment())
        _run_suites(options.suites or suite_names, options)


def _run_suites(suite_names: list[str], options: argparse.Namespace) -> None:
    print("| Case | Contender | First run, s | Warm, s | Ratio (target) | Quality | Peak MB: JVM / driver / worker |")
    print("|---|---|--:|--:|--:|---|--:|")
    shared_processes: dict[str, TrialProcess] = {}
    for suite in suite_names:
        for case_index, case in enumerate(load_cases(suite)):
            if not re.search(options.case, case.name):
                continue
            try:
                case.input()
            except MissingDataError as error:
                print(f"| {case.name} | skipped: {error} | | | | | |")
                continue
            baseline_seconds = None
            for contender_index, declared in enumerate(case.contenders):
                contender = _limit_timeout(declared, baseline_seconds, options.max_ratio)
                if re.search(options.only, contender.name):
                    process = shared_processes.pop(contender.name, None) or TrialProcess(options.route, options.cores)
                    metrics = process.measure(f"{suite} {case_index} {contender_index}", contender.timeout)
                    if contender.shares_session and "warm" in metrics:
                        shared_processes[contender.name] = process
                    else:
                        process.close()
                    print(_format_row(case.name, contender, metrics, baseline_seconds), flush=True)
                    baseline_seconds = metrics.get("warm") if contender_index == 0 else baseline_seconds
        while shared_processes:
            shared_processes.popitem()[1].close()


def _limit_timeout(contender: Contender, baseline_seconds: float | None, max_ratio: float | None) -> Contender:
    if contender.is_slow and baseline_seconds and max_ratio:
        return replace(contender, timeout=min(contender.timeout, max_ratio * baseline_seconds))
    return contender


def _format_row(case_name: str, contender: Contender, metrics: dict[str, Any], baseline_seconds: float | None) -> str:
    bound_prefix = "> " if metrics.get("timed_out") else ""
    seconds = contender.timeout if bound_prefix else metrics.get("warm")
    ratio = f"{bound_prefix}{seconds / baseline_seconds:.1f}" if seconds and baseline_seconds else ""
    cells = (
        case_name,
        contender.name,
        f"{metrics['first']:.2f}" if metrics.get("first") else "",
        f"{bound_prefix}{seconds:.2f}" if seconds else "failed",
        ratio + (f" ({contender.target:g})" if contender.target else ""),
        metrics.get("quality", ""),
        " / ".join(str(metrics[role] or "-") for role in ("java", "driver", "worker")),
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
