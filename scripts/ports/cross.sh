#!/usr/bin/env bash
# Runs cargo or maturin for another target, with whichever toolchain is at hand:
# your own if it has the target, else conda-forge's if there is micromamba, else your own after `rustup target add`.
set -euo pipefail

if [ $# -lt 2 ]; then
    echo "usage: $0 TARGET COMMAND [ARGUMENT...]" >&2
    exit 2
fi
target=$1
shift

cache=$(cd "$(dirname "$0")/../.." && pwd)/target
version=1.94.0
toolchain=$cache/rust-$version

has_target() {
    [ -d "$(rustc --print target-libdir --target "$target")" ]
}

if has_target; then
    :
elif command -v micromamba >/dev/null; then
    if [ ! -f "$toolchain/ready.stamp" ]; then
        rm -rf "$toolchain"
        libraries=(rust-std-{wasm32-unknown-unknown,aarch64-unknown-linux-gnu,aarch64-apple-darwin,x86_64-pc-windows-msvc})
        micromamba create --yes --quiet --prefix "$toolchain" --override-channels --channel conda-forge \
            "rust=$version" "rust-src=$version" "${libraries[@]/%/=$version}"
        touch "$toolchain/ready.stamp"
    fi
    # conda-forge has no library for microcontrollers, musl or MinGW, and building one is unstable. The variable is set
    # for every target, because a change to it rebuilds the macro crates that the targets share.
    export PATH=$toolchain/bin:$PATH RUSTC_BOOTSTRAP=1
    if ! has_target; then
        [[ $target == *-none-* ]] && crates=core,alloc || crates=std
        export CARGO_UNSTABLE_BUILD_STD=$crates
    fi
elif command -v rustup >/dev/null; then
    rustup target add "$target"
else
    echo "$0: Rust's library for $target is not installed, and neither rustup nor micromamba is there to fetch it" >&2
    exit 1
fi

# The extension uses Python's stable ABI, so no interpreter of the target need be asked.
unset PYO3_PYTHON
export PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1

CARGO_BUILD_TARGET=$target CARGO_TARGET_DIR=$cache/cross exec "$@"
