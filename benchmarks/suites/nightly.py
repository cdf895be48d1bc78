"""The suite `commands` on inputs that take MLlib about five minutes or more. It is meant for `--route cluster`."""

from benchmarks.suites.commands import create_cases

CASES = create_cases(2, timeout=330)
