"""The parsing and checking of `--tune`, which needs no Spark."""

import pytest

from mlspark import InputError
from mlspark.batch.cli.grid import list_tunable_flags
from mlspark.batch.cli.options import parse_options
from mlspark.batch.inputs.holdout import HoldoutOptions
from mlspark.batch.jobs import get_job, list_job_names
from mlspark.batch.tuning.metrics import select_tuning_metrics


def parse_command(command, *arguments):
    name, *flags = command.split()
    return parse_options(get_job(name), ["--input", "in", "--output", "out", *flags, *map(str, arguments)])


def test_grid_is_the_product_of_distinct_converted_values():
    options = parse_command("als --tune rank=16,64,16 --tune reg_param=0.01，1 --tune biases=False")
    assert options.trials == tuple(
        {"rank": rank, "reg_param": reg_param, "biases": False} for rank in (16, 64) for reg_param in (0.01, 1.0)
    )


@pytest.mark.parametrize(
    "content", ['tune = ["rank=4,8", "biases=true,false"]', "[tune]\nrank = [4, 8]\nbiases = [true, false]"]
)
def test_config_gives_the_same_trials_as_the_command_line(tmp_path, content):
    (tmp_path / "a.toml").write_text(content)
    expected = parse_command("als --tune rank=4,8 --tune biases=true,false").trials
    assert parse_command("als --config", tmp_path / "a.toml").trials == expected
    with pytest.raises(InputError, match="--rank is both set and tuned"):
        parse_command("als --rank 3 --config", tmp_path / "a.toml")


def test_trial_has_the_defaults_that_depend_on_its_values():
    trials = parse_command("svm --tune kernel=linear,rbf").trials
    assert trials == ({"kernel": "linear", "cost": 1.0}, {"kernel": "rbf", "cost": 10.0})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("als --tune rank=4,0", "--rank must be at least 1, not 0"),
        ("als --tune rank=4,2.5", "--rank takes a whole number"),
        ("als --tune biases=yes", "--biases takes true or false"),
        ("als --tune rnak=4", "Did you mean --rank"),
        ("als --tune rank", "not of the form NAME=V1,V2"),
        ("als --tune rank=4,alpha=2", "Repeat --tune"),
        ("als --tune rank=", "no value for --rank"),
        ("als --tune rank=4 --tune rank=8", "twice"),
        ("als --tune rank=4,8 --rank 4", "both set and tuned"),
        ("als --tune top-k=5,10", "cannot vary 'top-k'"),
        ("als --tune seed=1,2", "cannot vary 'seed'"),
        ("als --tune implicit-prefs=true,false", "cannot vary"),
        ("svm --tune label-col=a,b", "cannot vary"),
        ("als --tune rank=4,8 --tune-metric baseline_ndcg", "--tune-metric must be one of rmse"),
        ("als --tune-metric ndcg", "applies only with --tune"),
        ("svm --tune kernel=rbf,linear --tune gamma=1", "In the trial --kernel linear --gamma 1.0: --gamma applies to"),
        ("svm --tune min-df=1,2", "applies only to text"),
        ("svm --tune cost=1,2 --folds 3", "use --test-fraction"),
        (
            "als --tune rank=1,2,3,4,5 --tune alpha=1,2,3,4,5 --tune max-iter=1,2,3,4,5",
            "125 trials, and the limit is 100",
        ),
        ("fpgrowth --tune min-support=0.1", "Unknown argument --tune"),
    ],
)
def test_invalid_grid_reports_the_cause(command, message):
    with pytest.raises(InputError, match=message):
        parse_command(command)


def test_every_job_with_held_out_rows_has_tunable_flags_and_metrics():
    jobs = [job for job in map(get_job, list_job_names()) if issubclass(job.options_class, HoldoutOptions)]
    assert {job.name for job in jobs} >= {"als", "cf", "cart", "id3", "c45", "knn", "lwlr", "regression", "svm"}
    assert all(list_tunable_flags(job) and select_tuning_metrics(job.metrics) for job in jobs)
