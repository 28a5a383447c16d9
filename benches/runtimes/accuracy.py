"""What quantizing does to MiniLM on a real task: finding a docstring's body by its first line."""

import ast
import sysconfig
from pathlib import Path

import numpy as np
import transformers

import minilm
from benches.runtimes import builds
from benches.runtimes.networks import MINILM
from benches.tables import table

_PAIRS, _LONGEST, _BATCH = 1000, 64, 20


def _docstrings() -> tuple[list[str], list[str]]:
    """First lines and bodies from Python's standard library. No two are equal."""
    bodies: dict[str, str] = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                summary, _, body = (ast.get_docstring(node) or "").partition("\n\n")
                if len(body.split()) >= 15 and body not in bodies.values():
                    bodies.setdefault(summary, body)
    return list(bodies)[:_PAIRS], list(bodies.values())[:_PAIRS]


def search(folder: Path) -> str:
    tokenizer = transformers.AutoTokenizer.from_pretrained(minilm.MODEL)

    def embedded(run: builds.Runner, texts: list[str]) -> np.ndarray:
        options = {"padding": True, "truncation": True, "max_length": _LONGEST, "return_tensors": "np"}
        batches = (tokenizer(texts[at : at + _BATCH], **options) for at in range(0, len(texts), _BATCH))
        return np.concatenate([run(batch["input_ids"], batch["attention_mask"]) for batch in batches])

    eight_bits = builds.in_fatwood(MINILM, folder, 8)
    runners = {
        "fatwood, float32": builds.in_fatwood(MINILM, folder).load(),
        "fatwood, 8-bit weights": eight_bits.load(quantize_activations=False),
        "fatwood, 8-bit weights and activations": eight_bits.load(),
        **{f"onnxruntime: {label}": run for label, run in builds.in_onnx_runtime(MINILM, folder, 8)},
    }
    (queries, bodies), lines, exact = _docstrings(), [], None
    for label, run in runners.items():
        found = embedded(run, bodies)
        exact = found if exact is None else exact
        hits = (embedded(run, queries) @ found.T).argmax(1) == np.arange(len(queries))
        cosines = (found * exact).sum(1)
        lines.append((label, f"{hits.mean():.1%}", f"{cosines.mean():.4f}", f"{cosines.min():.4f}"))
    return table(
        (f"MiniLM on {len(queries):,} docstrings", "right body first", "mean cosine to float32", "least"), lines
    )
