#!/usr/bin/env bash
# From sdist to wheel to auditwheel to clean environments away from the checkout: the README and the tests
# on the oldest and the newest Python and NumPy, the README from a git URL, and the sdist on free-threaded Python.
# The oldest goes without the files extra; the others test the command line too, as the workflow does.
# Linux only. OLDEST, NEWEST and FREE_THREADED name the interpreters.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT

rm -rf dist wheelhouse
python -m build --outdir dist > "$away/build.log" 2>&1 || { cat "$away/build.log"; exit 1; }
auditwheel repair --wheel-dir wheelhouse dist/*-cp311-abi3-*.whl
abi3audit --strict wheelhouse/*.whl
for platform in linux macos windows; do
    cibuildwheel --print-build-identifiers --platform $platform | grep -e cp311 -e cp314t
done

mkdir "$away/source"
tar -xzf dist/*.tar.gz -C "$away/source" --strip-components 1 --exclude '*/crcx' --exclude '*/crcx_ext'
cd "$away/source"

bare() {
    "$1" -m venv "$away/$2"
    "$away/$2/bin/pip" install --quiet "${@:3}"
    "$away/$2/bin/crcx" demo | grep "Held out"
    "$away/$2/bin/python" "$root/tools/check_bare.py" README.md
}

tested() {
    "$away/$1/bin/pip" install --quiet "${@:2}" scipy pytest pytest-xdist hypothesis
    "$away/$1/bin/python" -c 'import sys, numpy; print(sys.version, "with NumPy", numpy.__version__)'
    "$away/$1/bin/python" -m pytest -q -n 2
}

bare "${OLDEST:-python3.11}" oldest "$root"/wheelhouse/*.whl 'numpy==2.0.0'
tested oldest 'numpy==2.0.0'
bare "${NEWEST:-python3.14}" newest "$root"/wheelhouse/*.whl
files=(pandas pyarrow openpyxl beautifulsoup4 filelock)
tested newest "${files[@]}"
bare python git "git+file://$root"
bare "${FREE_THREADED:-python3.14t}" free "$root"/dist/*.tar.gz
tested free "${files[@]}"
