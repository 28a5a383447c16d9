#!/usr/bin/env bash
# Installs an unoptimized build in an environment of its own, and runs `fatwood demo` there.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
home=target/demo-environment
log=$home/build.log

if ! command -v cargo >/dev/null; then
    echo "fatwood is compiled with Rust, and cargo is not on the PATH. https://rustup.rs installs it." >&2
    exit 1
fi
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "fatwood needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12" >&2
    exit 1
fi
mkdir -p $home
: >$log
trap 'tail -n 30 $log >&2; echo "The demo failed. The whole log is $log." >&2' ERR

echo "[1/2] Creating a Python environment in $home"
if [ ! $home/ready.stamp -nt pyproject.toml ]; then
    "$python" -m venv $home >>$log 2>&1
    $home/bin/pip install 'maturin>=1.9,<2' tqdm >>$log 2>&1
    touch $home/ready.stamp
fi

echo "[2/2] Compiling. The last crate, fatwood itself, takes the longest"
unset PYO3_PYTHON
rm -f $home/*.whl
crates=$(cargo tree --locked --features python --edges no-dev --prefix none --format '{p}' 2>>$log | cut -d' ' -f1,2 | sort -u | wc -l)
PATH=$PWD/$home/bin:$PATH maturin build --locked --profile demo --out $home 2>&1 | tee -a $log |
    { grep --line-buffered '^ *Compiling ' || true; } | $home/bin/tqdm --null --total "$crates" --unit crate --mininterval 1 --leave False
$home/bin/pip uninstall --yes fatwood >>$log 2>&1
$home/bin/pip install $home/*.whl >>$log 2>&1
trap - ERR

echo
$home/bin/fatwood demo
echo
echo "This build is unoptimized, so that it compiles quickly. 'pip install .' gives one that is many times as fast."
