"""What related items and the removal of redundant rules add to the time of the `fpgrowth` job."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.cases import Case, Contender
from benchmarks.datasets import Baskets, prepare_generated_input
from benchmarks.suites.commands import count_output_rows, run_mlspark
from benchmarks.suites.itemsets import prepare_fimi

# A feature may add 25% to the job's time.
_MIN_RELATIVE_SPEED = 0.8


def _create_case(name: str, prepare_data: Callable[[], Path], flags: str, disabling_flag: str, table_name: str) -> Case:
    count_rows = partial(count_output_rows, table_name)
    run_without = partial(run_mlspark, "fpgrowth", f"{flags} {disabling_flag}")
    contenders = (
        Contender("mlspark", partial(run_mlspark, "fpgrowth", flags), count_rows, uses_spark=False),
        Contender(disabling_flag, run_without, count_rows, _MIN_RELATIVE_SPEED, uses_spark=False),
    )
    return Case(name, prepare_data, contenders)


CASES = [
    _create_case(
        "`fpgrowth` with related items, 10M events",
        partial(prepare_generated_input, Baskets(1_000_000, 10)),
        "--min-support 0.0005",
        "--no-related-items",
        "related_items",
    ),
    _create_case(
        "`fpgrowth` without redundant rules, chess at 0.4",
        partial(prepare_fimi, "chess.dat"),
        "--min-support 0.4",
        "--all-rules",
        "rules",
    ),
]
