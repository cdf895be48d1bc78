"""Create .venv and install the checkout with the given extra, unless a stamp file matches pyproject.toml."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"


def set_up_environment(extra: str) -> None:
    # The stamp includes the checkout's path, because a copied .venv would still import the original's code.
    location = f"{ROOT} {sys.version_info[:2]}\n"
    expected_stamp = f"{location}{(ROOT / 'pyproject.toml').read_text()}"
    stamp = VENV / f"installed-{extra or 'base'}"
    if stamp.exists() and stamp.read_text() == expected_stamp:
        return
    with open(ROOT / "pyproject.toml") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamps = [path.read_text() for path in VENV.glob("installed-*")]
        if expected_stamp not in stamps or (extra and not (stamp.exists() and stamp.read_text() == expected_stamp)):
            print(f"Installing mlspark into {VENV}. The first time takes a minute or two.", file=sys.stderr)
            if not (VENV / "bin/pip").exists() or any(not text.startswith(location) for text in stamps):
                _run_command(sys.executable, "-m", "venv", "--clear", str(VENV))
            _run_command(
                str(VENV / "bin/python"),
                "-m",
                "pip",
                "install",
                "--quiet",
                "--editable",
                f".[{extra}]" if extra else ".",
            )
        stamp.write_text(expected_stamp)


def _run_command(*command: str) -> None:
    environment = os.environ | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    result = subprocess.run(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if result.returncode:
        raise SystemExit(f"{result.stdout}\nThe set-up failed at: {' '.join(command)}")


if __name__ == "__main__":
    set_up_environment(sys.argv[1])
