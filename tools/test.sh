#!/usr/bin/env bash
# test.sh [quick] [options of pytest]: installs what is needed, then runs the linters and the tests.
# `quick` runs only the tests that are not marked slow.
set -euo pipefail

cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."
unset PYTHONDONTWRITEBYTECODE # the tests start Python many hundred times
tools/install.sh reference tinker fireworks dev
export PATH=$PWD/.venv/bin:$PATH

if [[ ${1-} == quick ]]; then
  exec python -m pytest --numprocesses 2 -m "not slow" "${@:2}"
fi
ruff check .
ruff format --check .
python -m mypy
lint-imports
shellcheck tools/*.sh .ci/run
exec python -m pytest --numprocesses 2 --dist loadgroup "$@"
