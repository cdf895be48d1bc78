"""`--tune`: the grid's syntax, and its expansion into trials whose options are checked like those of a plain run."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, get_args

from mlspark.base.params import Option
from mlspark.batch.cli.values import convert_value, split_list, suggest_flag
from mlspark.batch.inputs.holdout import MAX_TRIAL_COUNT, HoldoutOptions
from mlspark.batch.job import Job
from mlspark.batch.options import PathOption, format_flag_values, to_option_name
from mlspark.batch.tuning.metrics import select_tuning_metrics
from mlspark.errors import InputError

# These decide which rows are used or what is measured, so trials that differ in them are not comparable.
_FIXED_FLAGS = ("--implicit-prefs", "--exclude-seen", "--repeats", "--impute", "--positive-label", "--folds")
# These choose the estimator's class.
_ESTIMATOR_CHOICE_FLAGS = ("--method", "--leaf")
_BOOLEANS = {"true": True, "false": False}


def expand_grid(job: Job[Any], raw: Mapping[str, Any], create_options: Callable[[Mapping[str, Any]], Any]) -> Any:
    """Return the options of the first trial, with all `trials`. `raw` has the unconverted value of each set flag."""
    grid = _parse_grid(job, raw)
    trial_options: list[HoldoutOptions] = []
    for combination in itertools.product(*grid.values()):
        values = dict(zip(grid, combination, strict=True))
        try:
            trial_options.append(create_options({**raw, **values}))
        except InputError as error:
            if trial_options:
                raise InputError(f"In the trial {format_flag_values(values)}: {error}") from None
            raise
    first = trial_options[0]
    if first.tune_metric not in (None, *(metrics := select_tuning_metrics(job.metrics))):
        raise InputError(f"--tune-metric must be one of {', '.join(metrics)}, not {first.tune_metric!r}.")
    # A default may depend on a tuned flag, as svm's --cost does on --kernel.
    all_values = [options.get_values() for options in trial_options]
    varying = [name for name, value in all_values[0].items() if any(other[name] != value for other in all_values)]
    names = dict.fromkeys([*map(to_option_name, grid), *varying])
    return replace(
        first,
        tune=[f"{flag.removeprefix('--')}={','.join(map(str, values))}" for flag, values in grid.items()],
        trials=tuple({name: values[name] for name in names} for values in all_values),
    )


def list_tunable_flags(job: Job[Any]) -> dict[str, Option]:
    """Return the flags that set a scalar parameter of the estimator or of a stage, other than a column's name."""
    param_flags = {*job.get_estimator_flags(), *_ESTIMATOR_CHOICE_FLAGS}
    return {
        flag: option
        for flag, option in job.get_own_flags().items()
        # Only an option that an estimator or a stage declares has a name.
        if (option.name or flag in param_flags)
        and not (flag in _FIXED_FLAGS or flag.endswith("-col"))
        and not (isinstance(option, PathOption) or get_args(option.value_type))
    }


def _parse_grid(job: Job[Any], raw: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the distinct, converted values of each tuned flag."""
    tunable_flags, grid = list_tunable_flags(job), dict[str, list[Any]]()
    for name, raw_values in _split_entries(raw["--tune"]):
        flag = "--" + name.strip().removeprefix("--").replace("_", "-")
        if flag not in tunable_flags:
            advice = "" if flag in job.get_all_flags() else suggest_flag(flag, tunable_flags)
            names = ", ".join(tunable.removeprefix("--") for tunable in tunable_flags)
            raise InputError(f"--tune cannot vary {name.strip()!r}.{advice} This job can tune: {names}.")
        if flag in raw:
            raise InputError(
                f"{flag} is both set and tuned: remove it from the command line or --config, or from --tune."
            )
        if flag in grid:
            raise InputError(f"--tune names {flag} twice: list all its values in one NAME=V1,V2.")
        option, parts = tunable_flags[flag], split_list(raw_values)
        if not parts:
            raise InputError(f"--tune has no value for {flag}.")
        values = [_BOOLEANS.get(part.lower(), part) for part in parts] if option.value_type is bool else parts
        grid[flag] = list(dict.fromkeys(convert_value(flag, option, value) for value in values))
    if (trial_count := math.prod(map(len, grid.values()))) > MAX_TRIAL_COUNT:
        raise InputError(f"--tune gives {trial_count:,} trials, and the limit is {MAX_TRIAL_COUNT}: list fewer values.")
    return grid


def _split_entries(raw: Any) -> list[tuple[str, Any]]:
    """Return (name, values) pairs of a TOML table, or of one or several texts of the form NAME=V1,V2."""
    if isinstance(raw, dict):
        return list(raw.items())
    entries = []
    for text in map(str, raw if isinstance(raw, list) else [raw]):
        if text.count("=") != 1:
            raise InputError(f"--tune {text!r} is not of the form NAME=V1,V2. Repeat --tune for each name.")
        name, _, values = text.partition("=")
        entries.append((name, values))
    return entries
