#!/usr/bin/env bash
# Runs the Python tests for Linux on Arm under qemu, or for Windows under Wine. Further arguments go to pytest.
# It needs x86-64 Debian with micromamba. Apart from Debian's packages, all that it fetches stays in target/.
set -euo pipefail
cd "$(dirname "$0")/../.."

system=${1:-}
home=$PWD/target/$system

set_up_arm() {
    scripts/ports/linux-python.sh aarch64 gnu "$home"
    local version
    version=$("$home/python" -c 'import platform; print(platform.python_version())')
    install_packages "$version" --platform=manylinux{2014,_2_{17..28}}_aarch64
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
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc PYTHONPATH=$home/site EMULATOR=qemu
    target=aarch64-unknown-linux-gnu built=libfatwood.so extension=_native.abi3.so
    python=("$home/python")
    options=()
    ;;
windows)
    scripts/ports/need.sh wine wine wine64
    scripts/ports/need.sh x86_64-w64-mingw32-gcc gcc-mingw-w64-x86-64-win32
    export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b' LC_ALL=C.UTF-8
    export WINEPATH=Z:$home/python/Library/bin PYTHONPATH=Z:$home/site EMULATOR=wine
    # A timeout that suits Linux may overflow a socket of Windows. Wine only pretends to make symbolic links.
    unset HF_HUB_ETAG_TIMEOUT
    export HF_HUB_DISABLE_SYMLINKS=1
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

scripts/ports/cross.sh "$target" cargo rustc --locked --lib --crate-type cdylib --features python --profile emulated \
    "${options[@]}"
rm -rf "$home/site/fatwood"
cp -rp python/fatwood "$home/site"
rm -f "$home"/site/fatwood/_native*.so
cp "target/cross/$target/emulated/$built" "$home/site/fatwood/$extension"

# Python under Wine cannot start with its standard streams in files or closed, so they are pipes.
true | "${python[@]}" -m pytest -o "cache_dir=target/$system/pytest" "${@:2}" 2>&1 | cat
