#!/usr/bin/env bash
# reproduce.sh [FRAMEWORK LAYOUT] [options of `opd run`]: installs what is needed into .venv, then runs the campaign.
set -euo pipefail

root=$(cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.." && pwd)
if [[ $# -eq 0 || $1 == -* ]]; then
  set -- reference local "$@"
fi

# Only the reference needs torch on this machine; a login node does without it.
extras=()
if [[ $1 == [Rr][Ee][Ff][Ee][Rr][Ee][Nn][Cc][Ee] ]]; then
  extras=(reference)
fi
"$root/tools/install.sh" ${extras[@]+"${extras[@]}"}
exec "$root/.venv/bin/python" -P -m opd run "$@"
