#!/usr/bin/env bash
# Installs what is in target/dist outside the checkout, and runs it. It needs x86-64 Debian with micromamba.
# Usage: test-wheels.sh [CASE...], where a case is a function below.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYO3_PYTHON PYTHONPATH VIRTUAL_ENV CONDA_PREFIX
export PIP_ROOT_USER_ACTION=ignore
ours=(--no-index --no-deps --find-links "$root/target/dist" fatwood)

main_job() { "$1" "$root/scripts/ports/main_job.py" "$root"; }

# The Python tests, but for those that compile fatwood.
suite() {
    (cd "$root" && "$OLDPWD/env/bin/python" -m pytest --quiet --ignore tests/python/package/test_wheels.py)
}

from_conda() {
    micromamba create --yes --prefix "$PWD/env" --override-channels --channel conda-forge pip "$@" >/dev/null
}

# The oldest Python and libraries that pyproject.toml allows.
oldest() {
    from_conda python==3.11.0
    env/bin/pip install --quiet -r "$root/tests/requirements.txt" numpy==1.26.0 ml_dtypes==0.5.0 tqdm==4.60.0
    env/bin/pip install --quiet --only-binary :all: "${ours[@]}"
    main_job env/bin/python
    suite
}

newest() {
    from_conda 'python=3.15=*_cp315'
    env/bin/pip install --quiet -r "$root/tests/requirements.txt" numpy ml_dtypes tqdm
    env/bin/pip install --quiet --only-binary :all: "${ours[@]}"
    main_job env/bin/python
    suite
}

# No wheel of the stable ABI fits it, so pip builds the sdist: here without optimization, to save time.
free_threaded() {
    from_conda python=3.14 python-freethreading
    CARGO_TARGET_DIR=$root/target/free-threaded \
        env/bin/pip install --quiet --config-settings build-args=--profile=demo "$root"/target/dist/fatwood-*.tar.gz
    main_job env/bin/python
}

# foreign PROCESSOR LIBC POLICY PIP_ARGUMENT...: the last arguments choose a NumPy.
foreign() {
    local python=$root/target/$1-$2/python version
    "$root/scripts/ports/linux-python.sh" "$1" "$2" "$(dirname "$python")"
    version=$("$python" -c 'import platform; print(platform.python_version())')
    local install=("$root/.venv/bin/pip" install --quiet --upgrade --no-warn-conflicts --no-compile --target site --only-binary :all:
        --python-version "$version" --platform "$3_$1")
    "${install[@]}" "${@:4}"
    "${install[@]}" "${ours[@]}"
    PYTHONPATH=site main_job "$python"
}

arm() { foreign aarch64 gnu manylinux_2_28 numpy; }
# Newer NumPy needs a later musl than Debian's.
musl() { foreign x86_64 musl musllinux_1_2 --platform musllinux_1_1_x86_64 numpy==1.26.4; }
arm_musl() { foreign aarch64 musl musllinux_1_2 --platform musllinux_1_1_aarch64 numpy==1.26.4; }

(($#)) || set -- arm musl arm_musl free_threaded oldest newest
for case; do
    echo "== $case"
    mkdir "$work/$case"
    cd "$work/$case"
    "$case"
done
