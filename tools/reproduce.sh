#!/usr/bin/env bash
# reproduce.sh [FRAMEWORK LAYOUT] [options of `opd run`]: installs what is needed into .venv, then runs the campaign.
set -euo pipefail

root=$(cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.." && pwd)
if [[ $# -eq 0 || $1 == -* ]]; then
  set -- reference local "$@"
fi

# A cluster framework needs no extra, so a login node does without torch.
extras=()
for extra in reference tinker fireworks; do
  if [[ ,${1,,}, == *,$extra,* ]]; then
    extras+=("$extra")
  fi
done
if [[ ,${1,,}, == *,verl,* && ${2-} == [Ll]ocal ]]; then
  extras+=(reference) # for the miniature's models and the benchmark
  "$root/tools/install_verl.sh" >/dev/null
fi
"$root/tools/install.sh" ${extras[@]+"${extras[@]}"}
exec "$root/.venv/bin/python" -P -m opd run "$@"
