#!/usr/bin/env bash
# From sdist to wheel to auditwheel to clean environments away from the checkout: the demo and the tests
# on the oldest and the newest Python and NumPy, then the demo from a git URL. Linux only.
# OLDEST and NEWEST name the two interpreters.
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
    cibuildwheel --print-build-identifiers --platform $platform | grep cp311
done

mkdir "$away/source"
tar -xzf dist/*.tar.gz -C "$away/source" --strip-components 1 --exclude '*/crcx' --exclude '*/crcx_ext'
cd "$away/source"

check() {
    "$1" -m venv "$away/$2"
    "$away/$2/bin/pip" install --quiet "$root"/wheelhouse/*.whl "$3"
    "$away/$2/bin/crcx" demo | grep "Held out"
    "$away/$2/bin/pip" install --quiet "$3" scipy pytest hypothesis
    "$away/$2/bin/python" -c 'import sys, numpy; print(sys.version.split()[0], "with NumPy", numpy.__version__)'
    "$away/$2/bin/python" -m pytest -q
}
check "${OLDEST:-python3.11}" oldest 'numpy==2.0.0'
check "${NEWEST:-python3.14}" newest numpy

python -m venv "$away/git"
"$away/git/bin/pip" install --quiet "git+file://$root"
"$away/git/bin/crcx" demo | grep "Held out"
