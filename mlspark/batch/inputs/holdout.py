"""Held-out rows: the test and validation sets, and the order in which a job tunes, fits and scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame

from mlspark.batch.context import Run
from mlspark.batch.options import JobOptions, declare_flag
from mlspark.batch.tuning.search import TrialSteps, tune_options
from mlspark.engine.progress import track_stage
from mlspark.errors import InputError
from mlspark.preprocessing import data_splits

MAX_TRIAL_COUNT = 100


class SplitOptions(JobOptions):
    test_input: str | None = declare_flag("Held-out rows to score, laid out as --input is.", is_path=True)
    test_fraction: float | None = declare_flag(
        "Fraction of the rows to hold out and score. The published model is then fitted on all rows.", above=0
    )


class HoldoutOptions(SplitOptions):
    tune: list[str] | None = declare_flag(
        f"A flag and the values to try. Repeat it for a grid of up to {MAX_TRIAL_COUNT} trials. The best is published."
    )
    tune_metric: str | None = declare_flag(
        "Metric that selects the best trial. Default: the first that applies of auc, accuracy, rmse and ndcg."
    )
    validation_fraction: float = declare_flag(
        "Fraction of the training rows on which trials are scored.", 0.2, above=0, at_most=0.9
    )


def check_split(options: SplitOptions) -> None:
    """For `Job.check`."""
    if options.test_input and options.test_fraction:
        raise InputError("--test-input and --test-fraction exclude each other: give one of them.")
    if options.test_fraction and options.test_fraction >= 1:
        raise InputError(f"--test-fraction must be below 1, not {options.test_fraction:g}: 0.2 holds out a fifth.")


def check_holdout(options: HoldoutOptions) -> None:
    """For `Job.check`."""
    check_split(options)
    if not options.tune and (unused_flags := options.explicit_flags & {"--tune-metric", "--validation-fraction"}):
        raise InputError(f"{min(unused_flags)} applies only with --tune NAME=V1,V2.")


def fit_and_test[Fitted, O: HoldoutOptions](
    run: Run[O],
    rows: DataFrame,
    names: Sequence[str],
    *,
    fit: Callable[[DataFrame], Fitted],
    test: Callable[[Fitted, DataFrame], object],
    read_test: Callable[[str], DataFrame],
    trial_steps: TrialSteps,
    stratify: str | None = None,
    split: Callable[[O, DataFrame], tuple[DataFrame, DataFrame]] | None = None,
) -> Fitted:
    """Score held-out rows, if the options name any, and return the model to publish, which has seen all of `rows`.

    `fit` must fit every stage, such as a vocabulary, so that the held-out rows leak into none.
    `read_test` gets the path of `--test-input`, before any fitting, and returns its usable rows. A fraction is drawn by
    the values of the columns `names`, evenly from each class of the column `stratify`, unless the job has a `split` of
    its own, which holds out `test_fraction` by `seed`. Trials are scored on a split of the rows that are not held out,
    and `fit` must read `run.options` when it is called, since they are then those of the best trial.
    """
    options = run.options
    run.row_sources["predictions"] = "test"
    held_out = read_test(options.test_input) if options.test_input else None
    split = split or partial(_split_by_hash, names, stratify)
    training, test_rows = rows, None
    if options.test_fraction:
        with track_stage(run.spark, "hold out rows"):
            training, test_rows = split(options, rows)
    if options.trials:
        # Under the test set's seed, the rows with the lowest hashes are gone already.
        validation_options = replace(options, test_fraction=options.validation_fraction, seed=options.seed ^ 1)
        with track_stage(run.spark, "hold out validation rows"):
            parts = split(validation_options, training)
        tune_options(run, trial_steps, *parts)
    if test_rows is not None:
        test(fit(training), test_rows)
    model = fit(rows)
    if held_out is not None:
        test(model, held_out)
    return model


def _split_by_hash(
    names: Sequence[str], stratify: str | None, options: HoldoutOptions, rows: DataFrame
) -> tuple[DataFrame, DataFrame]:
    assert options.test_fraction
    return data_splits.split_holdout(rows, names, options.test_fraction, options.seed, stratify)
