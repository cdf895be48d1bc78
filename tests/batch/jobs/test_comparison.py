"""A run is compared with the previous one, and one fixed command line serves the first run and every later one."""

import shutil

import numpy as np
import pytest

from mlspark.batch.comparison import changes

GUARD = "--require", "rows.read>=0.8*previous"


@pytest.fixture(params=["driver", "cluster"])
def any_table_size(request, monkeypatch):
    if request.param == "cluster":
        monkeypatch.setattr(changes, "MAX_DRIVER_ROW_COUNT", 0)


def generate_baskets(seed, count):
    rng = np.random.default_rng(seed)
    # The items' order of frequency differs by seed.
    probabilities = rng.dirichlet(np.full(7, 5))
    return [rng.choice(7, 3, replace=False, p=probabilities).tolist() for _ in range(count)]


def read_rule_keys(result):
    return {to_rule_key(rule) for rule in result.rows("rules")}


def to_rule_key(rule):
    return frozenset(map(str, rule["antecedent"])), frozenset(map(str, rule["consequent"]))


@pytest.mark.usefixtures("any_table_size")
def test_added_and_removed_rules_equal_the_set_differences(job, table):
    arguments = "--min-count", 4, "--min-confidence", 0.3, *GUARD
    first = job("fpgrowth", "--input", table("first", items=generate_baskets(0, 60)), *arguments)
    assert "comparison" not in first.record
    assert "is not checked" in first.record["warnings"][0]
    before = read_rule_keys(first)
    path = table("second", items=[list(map(str, basket)) for basket in generate_baskets(1, 48)])
    second = job("fpgrowth", "--input", path, *arguments, report=True)
    after, comparison = read_rule_keys(second), second.record["comparison"]
    assert comparison["rows"]["read"] == {"previous": 60, "current": 48, "change": -12}
    assert comparison["metrics"]["rules"]["previous"] == len(before)
    for name, expected in (("kept", before & after), ("added", after - before), ("removed", before - after)):
        assert comparison["rules"][name] == len(expected) > 0
        assert set(map(to_rule_key, comparison["rules"].get(f"top_{name}", []))) <= expected
    added_counts = sorted(rule["count"] for rule in second.rows("rules") if to_rule_key(rule) not in before)
    assert [rule["count"] for rule in comparison["rules"]["top_added"]] == added_counts[::-1][:10]
    assert "Rules removed" in (second.directory / "report.html").read_text()
    assert "rows read 60 -> 48" in second.stdout
    empty = job("fpgrowth", "--input", path, "--min-count", 99).record["comparison"]["rules"]
    assert (empty["kept"], empty["added"], empty["removed"]) == (0, 0, len(after))


def test_overlap_of_lists_equals_the_mean_over_common_users(job, table, monkeypatch):
    def run_job(first_user, *arguments, **options):
        rng = np.random.default_rng(first_user)
        path = table("views", user=first_user + np.arange(150) // 5, item=rng.integers(12, size=150))
        result = job(
            "cf", "--input", path, "--implicit-prefs", "--top-k", 3, "--similar-items", 0, *arguments, **options
        )
        lists = {}
        for row in result.rows("recommendations"):
            lists.setdefault(row["user"], set()).add(row["item"])
        return result, lists

    first, before = run_job(0)
    for max_row_count in (1000, 0):
        monkeypatch.setattr(changes, "MAX_DRIVER_ROW_COUNT", max_row_count)
        second, after = run_job(4, "--compare-to", first.directory, output="second", report=bool(max_row_count))
        overlap = np.mean([len(before[user] & after[user]) / len(after[user]) for user in range(4, 30)])
        expected = {"kept_users": 26, "added_users": 4, "removed_users": 4, "overlap": pytest.approx(overlap)}
        assert second.record["comparison"]["recommendations"] == expected


def test_dated_output_is_compared_with_the_latest_earlier_day(job, table, tmp_path):
    def run_day(day, row_count, *arguments, status=0):
        table(f"2027-01-0{day}", items=generate_baskets(day, row_count))
        arguments = "--input", tmp_path / "{date}.parquet", "--date", f"2027-01-0{day}", "--min-count", 3, *arguments
        result = job("fpgrowth", *arguments, output="daily/dt={date}/out", status=status)
        return result._replace(directory=tmp_path / f"daily/dt=2027-01-0{day}/out")

    first = run_day(1, 20, *GUARD)
    run_day(9, 90, *GUARD)
    assert "must be >= 0.8*previous = 16" in run_day(2, 15, *GUARD, status=3).stderr
    shutil.rmtree(first.directory / "rules")
    third = run_day(3, 16, *GUARD)
    assert third.record["comparison"]["path"] == str(first.directory)
    assert "comparison of rules/ with the previous run failed" in third.record["warnings"][0]
    (third.directory / "run.json").write_text("{")
    assert "has no run.json of a published run" in run_day(4, 16, *GUARD, status=3).stderr
    fourth = run_day(4, 16)
    assert "comparison" not in fourth.record
    assert "has no run.json" in fourth.record["warnings"][0]
    (fourth.directory / "run.json").write_text((fourth.directory / "run.json").read_text().replace("fpgrowth", "svm"))
    assert "is the output of the svm job" in run_day(5, 16, *GUARD, status=3).stderr
    assert "does not exist" in run_day(5, 16, "--compare-to", tmp_path / "typo", status=2).stderr


def test_init_model_may_name_the_output_from_the_first_run_on(job, table, tmp_path):
    def run_job(sizes, *arguments, init_model="out", status=0, report=False):
        rng = np.random.default_rng(0)
        path = table("points", x=np.repeat([0.0, 50, 100], sizes) + rng.normal(size=sum(sizes)))
        arguments = "--input", path, "--k", "2..4", "--init-model", tmp_path / init_model, *arguments
        return job("kmeans", *arguments, status=status, report=report)

    def read_cluster_ids(result):
        return [row["cluster"] for row in sorted(result.rows("centers"), key=lambda row: row["center"])]

    run_job([30, 20, 10], "--dry-run")
    assert "applies only to text" in run_job([30, 20, 10], "--min-df", 2, status=2).stderr
    first = run_job([30, 20, 10])
    assert first.record["options"]["init_model"] is None
    cluster_ids = read_cluster_ids(first)
    second = run_job([12, 20, 33], report=True)
    assert read_cluster_ids(second) == cluster_ids
    centers = second.record["comparison"]["centers"]
    sizes = {row["cluster"]: (row["previous"], row["current"]) for row in centers["sizes"]}
    assert (centers["paired_by"], [sizes[cluster] for cluster in cluster_ids]) == ("id", [(30, 12), (20, 20), (10, 33)])
    assert "does not exist" in run_job([12, 20, 33], init_model="typo", status=2).stderr
    assert "overlaps" in run_job([12, 20, 33], init_model="out/centers", status=2).stderr
