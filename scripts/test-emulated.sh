#!/usr/bin/env bash
# Runs the Python tests for Linux on Arm under qemu, or for Windows under Wine. Further arguments go to pytest.
# It needs x86-64 Debian with micromamba. Apart from Debian's packages, all that it fetches stays in target/.
set -euo pipefail
cd "$(dirname "$0")/.."

system=${1:-}
home=$PWD/target/$system

# need COMMAND PACKAGE...: installs the packages if the command is missing.
need() {
    command -v "$1" >/dev/null && return
    if [ "$(id -u)" != 0 ]; then
        echo "$0: $1 is missing; run: sudo apt-get install ${*:2}" >&2
        exit 1
    fi
    apt-get update -qq
    apt-get install -qq --no-install-recommends "${@:2}"
}

set_up_arm() {
    mkdir -p "$home"/apt/{lists,archives}/partial "$home/root"
    touch "$home/apt/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::Cache=$home/apt"
        -o "Dir::State::lists=$home/apt/lists" -o "Dir::State::status=$home/apt/status")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$home"/apt/archives/*.deb; do
        dpkg --extract "$package" "$home/root"
    done
    rm -r "$home/apt"
    # Python takes this script for itself, so its subprocesses are emulated too. The Neoverse N1 has dot products.
    cat >"$home/python" <<'END'
#!/bin/sh
root=$(dirname "$0")/root
PYTHONHOME=$root/usr exec qemu-aarch64 -L "$root" -cpu neoverse-n1 -0 "$0" "$root/usr/bin/python3" "$@"
END
    chmod +x "$home/python"
    local python=("$home"/root/usr/bin/python3.*)
    install_packages "${python[0]##*python}" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
}

set_up_windows() {
    micromamba create --yes --quiet --prefix "$home/python" --platform win-64 \
        --override-channels --channel conda-forge python=3.11
    # pip picks dependencies for the system that it runs on, and so misses these.
    install_packages 3.11 --platform win_amd64 colorama tzdata
    wine winecfg -v win10
    # Rust's library takes its random numbers from a function that Wine 8 lacks.
    local library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    [ -f "$library" ] || x86_64-w64-mingw32-gcc -shared -o "$library" -x c - <<'END'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T len) { return RtlGenRandom(bytes, len); }
END
}

# install_packages PYTHON_VERSION PIP_ARGUMENT...
install_packages() {
    .venv/bin/pip install --quiet --no-compile --target "$home/site" --only-binary :all: --python-version "$@" \
        --requirement tests/requirements.txt ml_dtypes numpy tqdm
}

case $system in
arm)
    need qemu-aarch64 qemu-user
    need aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc PYTHONPATH=$home/site
    target=aarch64-unknown-linux-gnu built=libfatwood.so extension=_native.abi3.so
    python=("$home/python")
    options=()
    ;;
windows)
    need wine wine wine64
    need x86_64-w64-mingw32-gcc gcc-mingw-w64-x86-64-win32
    export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b' LC_ALL=C.UTF-8
    export WINEPATH=Z:$home/python/Library/bin PYTHONPATH=Z:$home/site EMULATOR=wine
    target=x86_64-pc-windows-gnu built=fatwood.dll extension=_native.pyd
    python=(wine "$home/python/python.exe")
    # Wine runs code at full speed.
    options=(--config profile.emulated.package.fatwood.opt-level=0)
    ;;
*)
    echo "usage: $0 arm|windows [PYTEST_ARGUMENT...]" >&2
    exit 2
    ;;
esac

if [ ! "$home/ready.stamp" -nt tests/requirements.txt ]; then
    rm -rf "$home"
    mkdir -p "$home"
    "set_up_$system"
    touch "$home/ready.stamp"
fi

scripts/cross-cargo.sh "$target" rustc --locked --lib --crate-type cdylib --features python --profile emulated "${options[@]}"
rm -rf "$home/site/fatwood"
cp -rp python/fatwood "$home/site"
rm -f "$home"/site/fatwood/_native*.so
cp "target/cross/$target/emulated/$built" "$home/site/fatwood/$extension"

# Python under Wine cannot start with its standard streams in files or closed, so they are pipes.
true | "${python[@]}" -m pytest -o "cache_dir=target/$system/pytest" "${@:2}" 2>&1 | cat
