#!/usr/bin/env bash
# Builds and tests with the lowest version of every package that pyproject.toml names. OLDEST names the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT

"${OLDEST:-python3.11}" -m venv "$away/env"
python=$away/env/bin/python
"$python" - > "$away/lowest.txt" <<'END'
import tomllib

with open("pyproject.toml", "rb") as file:
    settings = tomllib.load(file)
project = settings["project"]
for group in (settings["build-system"]["requires"], project["dependencies"], *project["optional-dependencies"].values()):
    print(*(need.replace(">=", "==") for need in group if ">=" in need), sep="\n")
END
"$python" -m pip install --quiet --requirement "$away/lowest.txt" pytest pytest-xdist hypothesis

# A copy, so that no C file from another Cython is reused, and the tests cannot import the checkout.
mkdir "$away/source"
git ls-files -z | xargs -0 cp --parents -t "$away/source"
cd "$away/source"
"$python" -m pip install --quiet --no-build-isolation --no-deps .
rm -rf crcx crcx_ext
"$python" -m pytest -q -n 2
