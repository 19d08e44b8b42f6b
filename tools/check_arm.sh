#!/usr/bin/env bash
# Cross-compiles the kernels for aarch64, runs them under QEMU with Debian's Python, and compares the
# bits with this machine's. Needs Debian 12 with gcc-aarch64-linux-gnu and qemu-user. Installs nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
arm=$root/build/arm

if [ ! -e "$arm/ready" ]; then
    mkdir -p "$arm"/{lists,archives}/partial "$arm/root"
    touch "$arm/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status="$arm/status"
         -o Dir::State::lists="$arm/lists" -o Dir::Cache="$arm" -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3.11 libpython3.11-dev libstdc++6
    for package in "$arm"/archives/*.deb; do dpkg-deb --extract "$package" "$arm/root"; done
    python -m pip install --quiet --target "$arm/packages" --only-binary :all: --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numpy scipy pytest hypothesis
    touch "$arm/ready"
fi

python setup.py --quiet build_py --build-lib "$arm/lib"
aarch64-linux-gnu-gcc -shared -fPIC -O3 -ffp-contract=off -Wall -Wextra -Werror -DPy_LIMITED_API=0x030B0000 \
    -Icrcx_ext -isystem "$(python -c 'import numpy; print(numpy.get_include())')" \
    -I"$arm/root/usr/include/python3.11" -idirafter "$arm/root/usr/include" \
    build/cython/crcx_ext/kernels.c -o "$arm/lib/crcx_ext/kernels.abi3.so"

emulated() (
    cd "$arm/lib"
    PYTHONPATH=$arm/lib:$arm/packages:$root/tests/support OPENBLAS_NUM_THREADS=1 \
        qemu-aarch64 -cpu cortex-a72 -L "$arm/root" "$arm/root/usr/bin/python3.11" "$@"
)
rm -f "$arm/inputs.npz"
PYTHONPATH=tests/support python tools/fingerprint.py "$arm/inputs.npz" all | tee "$arm/here"
emulated "$root/tools/fingerprint.py" "$arm/inputs.npz" all | tee "$arm/there"
grep -q neon "$arm/there"
[ "$(cut -d ' ' -f 2 "$arm/here" "$arm/there" | sort -u | wc -l)" = 1 ]
emulated -m pytest -q -p no:cacheprovider "$root"/tests/{kernels/test_arithmetic.py,losses} -k "not expected_loss"
