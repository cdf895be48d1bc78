#!/usr/bin/env bash
# Sets up .venv with the peers and runs the benchmarks. See --help.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/scripts/environment.sh"
use_environment bench
cd "$root"
# These pin OpenBLAS to an old kernel, for us and for the peers.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
exec python -m benchmarks "$@"
