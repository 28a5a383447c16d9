#!/usr/bin/env bash
# Builds a wheel for Linux into target/dist. Zig links it against an old C library.
# Usage: build-wheel.sh x86_64|aarch64 gnu|musl
set -euo pipefail
cd "$(dirname "$0")/../.."
processor=$1 libc=$2

if [ "$libc" = gnu ]; then
    # Python ends daemon threads through glibc, which unwinds them with libgcc. Zig's own unwinder would crash there.
    scripts/ports/need.sh "$processor-linux-gnu-gcc" "gcc-${processor/_/-}-linux-gnu"
    unwinder=$("$processor-linux-gnu-gcc" -print-file-name=libgcc_s.so.1)
    options=(--compatibility manylinux_2_28 -- -C "link-arg=$unwinder")
else
    options=(--compatibility musllinux_1_2)
fi
PATH=$PWD/.venv/bin:$PATH exec scripts/ports/cross.sh "$processor-unknown-linux-$libc" \
    maturin build --locked --release --zig --out target/dist "${options[@]}"
