#!/usr/bin/env bash
# Builds the kernels in special ways, each in a folder of its own, and tests each build.
#   compilers  gcc and clang without a warning, and the plain C that MSVC gets
#   sanitize   bounds checks with ASan and UBSan, which every kernel line must run under, then TSan; QUICK=1 runs fewer tests
#   fuzz       atheris on an ASan build, for SECONDS_EACH on each target; needs clang
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
python=$(python -c 'import sys; print(sys.executable)')

build() {
    lib=$root/build/$1/lib
    "$python" setup.py --quiet build --force --build-base "build/$1" --build-lib "$lib"
}

# From that folder, so that neither the checkout nor an installed copy is imported.
in_build() (
    cd "$lib"
    export PYTHONPATH=$lib LD_PRELOAD=${preload:-}
    "$python" -c "import crcx_ext.kernels as k; assert k.__file__.startswith('$lib'), k.__file__"
    "$python" "$@"
)

tests() { in_build -m pytest -q -p no:cacheprovider --capture=sys "$@"; }

export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1
core=("$root"/tests/{kernels,losses,solver/test_{solver,ties}.py})

case $1 in
compilers)
    for compiler in gcc clang; do
        CC=$compiler CFLAGS="-Wall -Wextra -Werror" build $compiler
        tests -n 2 "${core[@]}"
    done
    export CFLAGS=-DCRCX_PLAIN_C
    build plain
    tests -n 2 "${core[@]}"
    ;;
sanitize)
    export CC=gcc CRCX_CHECKED=1
    checks="-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    rm -rf build/address  # gcov would add to the counts of an earlier run
    CFLAGS="$checks --coverage -fprofile-update=atomic -DCRCX_PLAIN_C" build address
    preload="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
    quick=("$root"/tests/{kernels,losses,input,solver,guarantees/test_{envelope,gaffke,high_probability,weights_and_parts}.py})
    quick+=("$root"/tests/{methods/test_{batches,grades,online,validate}.py,results/test_monitor.py,project/test_reference_data.py})
    quick+=(--ignore "$root/tests/solver/test_dask.py")
    quick+=(-k "not (expected_loss or any_sequence or long_runs or stays_flat or holds_and_fails)")  # simulations, which reach no other line
    if [ -n "${QUICK:-}" ]; then tests -n 2 "${quick[@]}"; else tests -n 2 "$root/tests"; fi
    "$python" tools/unrun_lines.py build/address
    CFLAGS=-fsanitize=thread build thread
    preload=$(gcc -print-file-name=libtsan.so)
    tests "$root"/tests/{input/test_threads.py,solver/test_{solver,ties}.py,losses/test_contract.py} \
        -k "several_threads or large_merges${QUICK:+ and uniform} or (change_no_bit and misses) or (shrunken and every)"
    ;;
fuzz)
    CC=clang CRCX_CHECKED=1 CFLAGS=-fsanitize=address,fuzzer-no-link build fuzz
    preload=$("$python" -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
    for target in ${TARGETS:-load from_flat kernels table log}; do
        mkdir -p "build/fuzz/$target"
        in_build "$root/tools/fuzz.py" "$target" "$root/build/fuzz/$target" -max_total_time="${SECONDS_EACH:-60}" \
            -timeout=20 -max_len=4096 -verbosity=0 -print_final_stats=1
    done
    ;;
esac
