#!/usr/bin/env bash
# Runs tests on another release of JAX, in an environment that pip resolves as it would for a user.
#
#   tools/test_release.sh JAX EXTRA[,EXTRA...] [PYTEST ARGUMENT...]
#   PYTHON=python3.13 tools/test_release.sh 0.11.2 cuda,tpu tests/gpu
#
# The environment is kept under PREJIT_TOOLS, and updated when pyproject.toml changes.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python=${PYTHON:-python3}
jax=$1 extras=$2
shift 2
tools=${PREJIT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/prejit-tools}
environment=$tools/jax-$jax-${extras//,/-}-$("$python" -c 'import sys; print(sys.version_info[1])')
[[ -x $environment/bin/python ]] || "$python" -m venv "$environment"

# prejit's own requirements come from pyproject.toml, and prejit itself from this checkout. The
# stand-in for NVIDIA's driver is written against the newest cuda.h.
"$environment/bin/python" - "$jax" "$extras" >"$environment/wanted.txt" <<'PYTHON'
import pathlib, sys, tomllib
project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
extras = [each for name in sys.argv[2].split(",") for each in project["optional-dependencies"][name]]
others = f"jax=={sys.argv[1]}", "pyelftools", "pytest", "nvidia-cuda-runtime>=13,<14"
print(*project["dependencies"], *extras, *others, sep="\n")
PYTHON
if ! cmp -s "$environment/wanted.txt" "$environment/installed.txt"; then
  "$environment/bin/python" -m pip install --quiet --no-compile -r "$environment/wanted.txt"
  cp "$environment/wanted.txt" "$environment/installed.txt"
fi

unset PYTHONDONTWRITEBYTECODE
export PREJIT_CACHE=off PYTHONPYCACHEPREFIX=$environment/bytecode
exec "$environment/bin/python" -m pytest -q -p no:cacheprovider --tb=short "$@"
