#!/usr/bin/env bash
# Runs the smoke suite on emulated AArch64 CPUs, with and without BF16.
# Needs Debian's apt and pip. Nothing is installed: qemu and an arm64 Python are unpacked into $ARM_DIR.
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath -m "${ARM_DIR:-$project/.venv-arm}")

# unpack ARCHITECTURE PACKAGE...: the packages and all that they depend on, in a folder named for the architecture.
unpack() {
    local architecture=$1 state=$work/apt-$1
    shift
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$work/$architecture"
    done
}

host=$(dpkg --print-architecture)
if [[ ! -e $work/ready ]]; then
    unpack "$host" qemu-user-static
    unpack arm64 python3 libstdc++6
    # Where Debian keeps everything under /usr, no package makes this link.
    [[ -e $work/arm64/lib ]] || ln -s usr/lib "$work/arm64/lib"
    version=$(readlink "$work/arm64/usr/bin/python3")
    "${PYTHON:-python3}" -m pip install --quiet --upgrade --target "$work/packages" --only-binary :all: \
        --python-version "${version#python}" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        llvmlite ml_dtypes numpy platformdirs pytest
    touch "$work/ready"
fi

# Each of qemu's CPUs, and the target that dotfuse must choose on it.
for pair in ${ARM_CPUS:-max:neon_bf16 neoverse-n1:neon_dot cortex-a72:neon}; do
    echo "== ${pair%:*}"
    EXPECTED_TARGET=${pair#*:} PYTHONPATH=$project/src:$work/packages \
        "$work/$host/usr/bin/qemu-aarch64-static" -cpu "${pair%:*}" -L "$work/arm64" "$work/arm64/usr/bin/python3" \
        -m pytest -q -p no:cacheprovider "$project/tests/runtime/test_smoke.py" "$@"
done
