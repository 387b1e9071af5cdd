#!/usr/bin/env bash
# install.sh [EXTRA...]: makes .venv and installs opd-bench into it, at the versions in constraints.txt.
# It does nothing when that has been done already. Set PYTHON to choose the interpreter.
set -euo pipefail

root=$(cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.." && pwd)
venv=$root/.venv
wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"

is_installed() {
  local extra
  for extra in core "$@"; do
    [[ $(cat "$venv/installed-$extra" 2>/dev/null) == "$wanted" ]] || return 1
  done
}

find_python() {
  local candidate
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "opd-bench needs Python 3.11 or newer. Install one, or set PYTHON to its path." >&2
  return 2
}

is_installed "$@" && exit 0
if command -v flock >/dev/null; then  # two commands may start at once in a fresh clone
  exec 9<"$root/pyproject.toml"
  flock 9 2>/dev/null || true
  is_installed "$@" && exit 0
fi

# A stamp is written last, so an interrupted first install starts afresh.
if [[ -e $venv/installing ]] || ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
  python=$(find_python)
  "$python" -m venv --clear "$venv"
  touch "$venv/installing"
fi
extras=$(IFS=,; echo "$*")
echo "Installing opd-bench${extras:+ [$extras]} into $venv. This happens once and takes a few minutes." >&2
cd "$root"
if ! "$venv/bin/python" -m pip install --constraint constraints.txt --editable ".${extras:+[$extras]}" \
  >"$venv/install.log" 2>&1; then
  tail -n 20 "$venv/install.log" >&2
  echo "The install failed. The whole log is $venv/install.log" >&2
  exit 1
fi
for extra in core "$@"; do
  echo "$wanted" >"$venv/installed-$extra"
done
rm -f "$venv/installing"
