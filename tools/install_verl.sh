#!/usr/bin/env bash
# Installs verl as published, for training on a CPU, into an environment of its own in the cache. Prints that folder.
# It does nothing when that has been done already. Set PYTHON to choose the interpreter.
set -euo pipefail

pins=$(cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../frameworks/verl" && pwd)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/opd-bench/environments/verl-$(sed -n 's/^verl==//p' "$pins/requirements.txt")
wanted=$(cat "$pins/requirements.txt" "$pins/constraints.txt" | cksum)

find_python() {
  local candidate
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "verl needs Python 3.11 or 3.12. Install one, or set PYTHON to its path." >&2
  return 2
}

install() {
  # pip takes torch, so that its own settings choose the build. uv takes the rest, several times as fast.
  "$venv/bin/python" -m pip install --no-compile --constraint "$pins/constraints.txt" uv torch &&
    "$venv/bin/uv" pip install --python "$venv/bin/python" \
      --requirement "$pins/requirements.txt" --constraint "$pins/constraints.txt" &&
    # Ray gives its agents 15 s to start, which is too little to compile them on a busy machine.
    "$venv/bin/python" -m compileall -q "$venv"/lib/*/site-packages/{ray/{_private,_common,dashboard},aiohttp,grpc,opentelemetry}
}

mkdir -p "$venv"
exec 9<"$(dirname "$venv")"
flock 9 2>/dev/null || true # two commands may start at once
if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
  python=$(find_python)
  echo "Installing verl into $venv. This happens once and takes a few minutes." >&2
  "$python" -m venv --clear "$venv"
  if ! install >"$venv/install.log" 2>&1; then
    tail -n 20 "$venv/install.log" >&2
    echo "The install failed. The whole log is $venv/install.log" >&2
    exit 1
  fi
  echo "$wanted" >"$venv/installed"
fi
echo "$venv"
