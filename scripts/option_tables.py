"""Print docs/options.md from the jobs' own declarations: python scripts/option_tables.py > docs/options.md"""

from collections.abc import Iterator
from typing import Any

from mlspark.batch.cli.options import describe_flag
from mlspark.batch.inputs.text_options import TEXT_FLAGS
from mlspark.batch.job import Job
from mlspark.batch.jobs import get_job, list_job_names
from mlspark.batch.options import COMMON_FLAGS, Flags


def render_page() -> str:
    lines = ["# Options", "", "Written by `scripts/option_tables.py`. `mlspark JOB --help` prints the same.", ""]
    lines += [
        "## Every job",
        *_render_table(Job(), COMMON_FLAGS),
        "## Text",
        "",
        "Of every job that takes `--text-col`.",
    ]
    lines += _render_table(get_job("tfidf"), TEXT_FLAGS)
    for job in map(get_job, list_job_names()):
        own = {
            flag: option
            for flag, option in job.get_own_flags().items()
            if TEXT_FLAGS.get(flag) is not option or flag in {*job.defaults, *job.text_defaults}
        }
        lines += [
            f"## {job.name}",
            "",
            job.summary,
            "",
            f"`mlspark {job.name} {job.example}`",
            *_render_table(job, own),
        ]
    return "\n".join(lines)


def _render_table(job: Job[Any], flags: Flags) -> Iterator[str]:
    yield from ("", "| Flag | Meaning |", "|---|---|")
    for flag, option in flags.items():
        choices = f" One of {', '.join(option.choices)}." if option.choices else ""
        yield (
            f"| `{flag}` | "
            + (describe_flag(job, flag, option) + choices).replace("|", "\\|").replace("*", "\\*")
            + " |"
        )
    yield ""


if __name__ == "__main__":
    print(render_page(), end="")
