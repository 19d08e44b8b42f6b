#!/usr/bin/env bash
# Cross-compiles the kernels for Windows, runs them under Wine with conda-forge's Python, and compares the bits with
# this machine's. Needs micromamba, and Debian 12 with wine, wine64 and gcc-mingw-w64-x86-64-win32. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
windows=$root/build/windows
home=$windows/python

in_wine() { echo "Z:${1//\//\\}"; }
# Outside the checkout, since it links to the whole disk, which setuptools would search for packages.
WINEPREFIX=$(mktemp -d)
trap 'wineserver -k || true; rm -rf "$WINEPREFIX"' EXIT
export WINEPREFIX WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b"
WINEPATH="$(in_wine "$home");$(in_wine "$home/Library/bin")"
export WINEPATH

if [ ! -e "$windows/ready" ]; then
    rm -rf "$windows"
    micromamba create --quiet --yes --prefix "$home" --platform win-64 --channel conda-forge python=3.11
    rm -rf "${home:?}/lib"  # it differs from Lib only by case
    uv pip install --quiet --target "$windows/packages" --python-version 3.11 --python-platform x86_64-pc-windows-msvc \
        --requirements pyproject.toml --extra stats --extra files pytest pytest-xdist hypothesis
    { in_wine "$windows/lib"; in_wine "$windows/packages"; } > "$home/Lib/site-packages/crcx.pth"
    touch "$windows/ready"
fi

rm -rf "${windows:?}/lib"
python setup.py --quiet build_py --build-lib "$windows/lib"
x86_64-w64-mingw32-gcc -shared -O3 -ffp-contract=off -static-libgcc -DCRCX_PLAIN_C -DMS_WIN64 -DPy_LIMITED_API=0x030B0000 \
    -Icrcx_ext -isystem "$windows/packages/numpy/_core/include" -isystem "$home/include" \
    build/cython/crcx_ext/kernels.c "$home/libs/python3.lib" -o "$windows/lib/crcx_ext/kernels.pyd"

wineboot --init
# Python does not start under Wine unless all three standard streams are pipes.
emulated() (
    cd "$windows/lib"
    true | PYTHONPATH=$(in_wine "$root/tests/support") wine "$home/python.exe" "$@" 2>&1 | tr -d '\r'
)
rm -f "$windows/inputs.npz"
PYTHONPATH=tests/support python tools/fingerprint.py "$windows/inputs.npz" all | tee "$windows/here"
emulated "$(in_wine "$root/tools/fingerprint.py")" "$(in_wine "$windows/inputs.npz")" all | tee "$windows/there"
cmp "$windows/here" "$windows/there"
emulated -m pytest -q -n 2 -p no:cacheprovider "$(in_wine "$root/tests")" "$@"
