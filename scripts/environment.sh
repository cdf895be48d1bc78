# Sourced by the run scripts, with $root set. Checks the Python and Java versions, then creates and activates .venv.
# Usage: use_environment EXTRA, where EXTRA is an optional-dependency group of pyproject.toml, or empty.
use_environment() {
  local python interpreter=""
  for python in "$root/.venv/bin/python" "python$(<"$root/.python-version")" python3; do
    # Run in the checkout, so that pyenv reads its .python-version.
    interpreter=$(cd "$root" && "$python" -ISc '
import os, sys
sys.version_info >= (3, 14) and print(os.path.realpath(sys.executable))' 2>/dev/null) || true
    [ -z "$interpreter" ] || break
  done
  if [ -z "$interpreter" ]; then
    echo "mlspark needs Python 3.14 or newer, and found none on the PATH: install it." >&2
    exit 2
  fi
  "$interpreter" -IS "$root/mlspark/batch/launcher/java_check.py"
  "$interpreter" -IS "$root/scripts/set_up.py" "$1"
  export PATH="$root/.venv/bin:$PATH"
}
