#!/usr/bin/env bash
# Follows the README of examples/text_search from a torch model to an answer in an environment without torch.
# Usage: check-text-search.sh WHEEL PYTHON, with the absolute paths of fatwood's wheel and of a Python that has transformers.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
cd "$work"

mkdir dist examples
cp "$1" dist
cp -r "$root/examples/text_search" examples
rm -rf examples/text_search/src/text_search/minilm
"$2" -m pip install --quiet --no-deps --target site "$1"

# The README's own lines, but for the two that compile fatwood, whose results are the wheel and `site`.
sed -n '/^```sh$/,/^```$/{/^```$/q;/^```/!p}' examples/text_search/README.md | grep -v -e "^pip install '\.\[" -e '^pip wheel .* \.$' >road.sh
python=$2
fatwood() { PYTHONPATH=$work/site "$python" -m fatwood "$@"; }
pip() { "$python" -m pip "$@"; }
python() { python3 "$@"; }
source road.sh >output
tail -2 output

# The README shows the output, in the block after the commands.
diff <(tail -2 output) <(sed -n '/^```text$/,/^```$/{/^```$/q;/^```/!p}' examples/text_search/README.md)
.venv-clean/bin/python -I - <<'PYTHON'
import importlib.util, pathlib, text_search
assert not any(map(importlib.util.find_spec, ["torch", "transformers"]))
weights = pathlib.Path(text_search.__file__).resolve().with_name("minilm") / "weights.bpk"
assert "site-packages" in weights.parts and str(weights) in pathlib.Path("/proc/self/maps").read_text()
PYTHON
