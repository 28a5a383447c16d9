#!/usr/bin/env bash
# Builds the wheel from the sdist. Installs it and the repository's last commit, each in a clean environment, and runs
# the demo there.
# With the wheel, it also takes a torch model to a wheel of its own.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYO3_PYTHON PYTHONPATH VIRTUAL_ENV CONDA_PREFIX
cd "$work"

check() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet "$2"
    "$1/bin/fatwood" demo | tail -1
    "$1/bin/python" -I - <<'PYTHON'
import importlib.util, pathlib, fatwood
package = pathlib.Path(fatwood.__file__).parent
assert "site-packages" in package.parts and importlib.util.find_spec("torch") is None
assert (package / "py.typed").exists() and (package / "_native/__init__.pyi").exists()
assert fatwood.ones(2).numpy().sum() == 2
PYTHON
}

export CARGO_TARGET_DIR="$root/target/packages"
"$root/.venv/bin/maturin" sdist --manifest-path "$root/Cargo.toml" --out dist
"$root/.venv/bin/pip" wheel --quiet --no-deps --no-cache-dir --wheel-dir dist dist/*.tar.gz
size=$(wc -c <"$(ls dist/*.whl)")
echo "The wheel takes $size bytes."
((size < 10000000))

check wheel dist/*.whl
"$root/scripts/check-text-search.sh" "$work"/dist/*.whl "$root/.venv-torch/bin/python"
# This one shows only that the repository holds what a build needs, so it skips the slow optimizations.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
check git "git+file://$root"
