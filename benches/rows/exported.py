"""What `fatwood export` writes for MiniLM: in a wheel beside ONNX Runtime, and beside `examples/minilm.py`."""

import compileall
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import fatwood as fw
import hub
import minilm
from benches import disk, models
from benches.harness import OURS, Installed, Row, Variant
from benches.rows import forward, start
from benches.workspace import Workspace

ROOT = Path(__file__).parents[2]
BY_HAND = ("examples/minilm.py", "written by hand")

FROM_TEXT = """
import text_search
print(text_search.embed([{text!r}]).tolist())
"""

ONNX_RUNTIME_FROM_TEXT = """
import numpy as np, onnxruntime as ort, tokenizers
options = ort.SessionOptions()
options.intra_op_num_threads = {threads}
{settings}
tokenizer = tokenizers.Tokenizer.from_file({tokenizer!r})
encoded = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode_batch([{text!r}])[0]
feed = dict(input_ids=encoded.ids, attention_mask=encoded.attention_mask, token_type_ids=encoded.type_ids)
mean = ort.InferenceSession({path!r}, options).run(None, {{key: np.array([feed[key]]) for key in feed}})[0].mean(1)
print((mean / np.linalg.norm(mean)).tolist())
"""

FROM_IDS = """
import sys
sys.path.insert(0, {path!r})
import fatwood as fw, exported_minilm
fw.set_num_threads({threads})
ids = fw.tensor({ids})
print(exported_minilm.load()(ids, fw.ones_like(ids)).tolist())
"""


def _package(workspace: Workspace) -> Path:
    """The exported package, which is written once."""
    folder = workspace.folder / "exported" / "exported_minilm"
    if not folder.exists():
        models.export(minilm.MODEL, folder)
        compileall.compile_dir(folder, quiet=1)
    disk.warm(folder / "weights.bpk")
    return folder


def first_embedding(workspace: Workspace) -> Row:
    variant = start.from_ids(workspace)
    disk.warm(Path(hub.weights(minilm.MODEL)))
    variants = [variant(OURS, "exported", FROM_IDS, _package(workspace).parent)]
    if workspace.peers:
        variants.append(variant(*BY_HAND, start.FATWOOD, hub.weights(minilm.MODEL)))
    return Row("Exported MiniLM, whole process, 16 tokens", variants)


def warm(sentences: int, length: int, workspace: Workspace) -> Row:
    model = models.imported(_package(workspace)).load()
    ids, mask, variant = forward.minilm_work(workspace, sentences, length)
    variants = [variant(OURS, "exported", partial(model, ids, mask))]
    if workspace.peers:
        variants.append(variant(*BY_HAND, partial(minilm.load(hub.weights(minilm.MODEL)), ids, mask)))
    return Row(f"Exported MiniLM, warm, {sentences} x {length} tokens", variants, self_timed=True)


class Environment:
    """A new virtual environment, with nothing but what is installed in it."""

    def __init__(self, workspace: Workspace, *requirements: str) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=workspace.folder))
        venv.create(self.folder, symlinks=True)
        self.python = self.folder / "bin/python"
        self.packages = next(self.folder.glob("lib/*/site-packages"))
        self.install(*requirements)

    def install(self, *arguments: str | Path) -> None:
        # Without -I, pip would take what PYTHONPATH has for installed.
        pip = [sys.executable, "-I", "-m", "pip", "--python", self.python, "install", "--quiet", *arguments]
        subprocess.run(pip, stdout=sys.stderr, check=True)

    def variant(self, library: str, label: str, program: str, expected: np.ndarray, sizes: Installed) -> Variant:
        return replace(start.process(library, label, program, expected, (self.python, "-I")), installed=sizes)


def _size(*paths: Path) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def first_answer_from_text(workspace: Workspace) -> Row:
    """Each library runs in an environment of its own, with the dependencies that pip gives it."""
    import tokenizers

    package = _package(workspace)
    tokenizer = package / "tokenizer.json"
    ids = np.array([tokenizers.Tokenizer.from_file(str(tokenizer)).encode(start.SENTENCE).ids])
    expected = workspace.reference("minilm-text", lambda: models.torch_embeddings(models.torch_minilm(), ids))
    shared = [f"numpy=={np.__version__}", "tokenizers"]  # The newest, as a user gets; transformers holds ours back.

    ours = Environment(
        workspace, *shared, *tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    # These are the files of fatwood's wheel, without another build.
    shutil.copytree(Path(fw.__file__).parent, ours.packages / "fatwood", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(ours.packages / "fatwood", quiet=1)
    runtime = _size(ours.packages)
    skipped = shutil.ignore_patterns("minilm", "__pycache__")
    project = shutil.copytree(ROOT / "examples/text_search", ours.folder / "project", ignore=skipped)
    shutil.copytree(package, project / "src/text_search/minilm", ignore=skipped)
    ours.install("--no-deps", project)
    disk.warm(ours.packages / "text_search/minilm/weights.bpk")
    sizes = Installed(runtime, _size(ours.packages) - runtime)
    label = f"examples/text_search, with {next(ours.packages.glob('tokenizers-*')).stem}"
    variants = [ours.variant(OURS, label, FROM_TEXT.format(text=start.SENTENCE), expected, sizes)]

    if workspace.peers:
        import onnxruntime

        theirs = Environment(workspace, *shared, f"onnxruntime=={onnxruntime.__version__}")
        for label, files, settings in start.onnx_runtime_ways(workspace):
            program = ONNX_RUNTIME_FROM_TEXT.format(
                text=start.SENTENCE,
                tokenizer=str(tokenizer),
                path=str(files[0]),
                threads=models.THREADS,
                settings=settings,
            )
            sizes = Installed(_size(theirs.packages), _size(*files, tokenizer))
            variants.append(theirs.variant("onnxruntime", label, program, expected, sizes))
    return Row("MiniLM from a wheel, whole process, from raw text", variants)
