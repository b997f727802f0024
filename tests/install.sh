#!/usr/bin/env bash
# Installs jaxctrl into a new environment outside the checkout, and runs the main job there.
#
#   bash tests/install.sh [wheel|git|floors] [PIP_ARGUMENT...]
#
# It takes Python 3.13 unless PYTHON is set, and the newest libraries unless given `-c constraints.txt`.
# `floors` takes the oldest that pyproject.toml allows.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for python in ${PYTHON:-python3.13 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.13*/bin/python python3}; do
  "$python" -m venv "$scratch/env" 2>/dev/null && break
done
pip="$scratch/env/bin/pip"
if [ "${1:-wheel}" = git ]; then
  package="git+file://$root"
else
  # Built from a copy, so that no stale build folder takes part.
  mkdir "$scratch/source" && cp -r "$root"/{jaxctrl,pyproject.toml,README.md,LICENSE} "$scratch/source"
  "$pip" wheel --quiet --no-deps --wheel-dir "$scratch" "$scratch/source"
  package=$(echo "$scratch"/*.whl)
fi
if [ "${1:-wheel}" = floors ]; then
  sed -n 's/^    "\(.*\)>=\(.*\)",$/\1==\2/p' "$root/pyproject.toml" > "$scratch/floors.txt"
  set -- "$@" -c "$scratch/floors.txt"
fi
"$pip" install --quiet --no-compile "$package" "${@:2}"

cd "$scratch"
env/bin/python --version
"$pip" list 2>/dev/null | grep -E '^(jax|flax|transformers) '
test -f env/lib/python*/site-packages/jaxctrl/py.typed
env/bin/jaxctrl generate "The movie" --topic space --head sentiment:very_positive --length 12 --json > samples.jsonl
grep -q '"text": "The movie[^"]' samples.jsonl
env/bin/jaxctrl evaluate samples.jsonl --perplexity-model gpt2 --judge none
