import pickle

import pytest
import torch
from architectures import ARCHITECTURES
from exporting import arrays, assert_passes_ruff
from torch.utils._pytree import tree_leaves, tree_map_only

import fatwood as fw
from support import run_python

WITHOUT_TORCH = """
    import pickle, sys
    from pathlib import Path

    sys.modules["torch"] = None
    folder = Path(sys.argv[1])
    sys.path.insert(0, str(folder))
    import shipped

    def leaves(result):
        if isinstance(result, dict | tuple | list):
            return [leaf for item in (result.values() if isinstance(result, dict) else result) for leaf in leaves(item)]
        return [result.numpy()]

    call = pickle.loads((folder / "call").read_bytes())
    (folder / "answer").write_bytes(pickle.dumps(leaves(shipped.load()(**call))))
"""


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_runs_without_torch_at_another_shape(name, tmp_path):
    build, call = ARCHITECTURES[name]
    model = build().eval()
    for path, buffer in model.named_buffers():
        if path.endswith(("running_mean", "running_var")):
            buffer += torch.rand_like(buffer) / 4
    fw.torch.export(model, [call(0), call(1)], tmp_path / "shipped")
    assert_passes_ruff(tmp_path / "shipped")

    untraced = call(2)
    (tmp_path / "call").write_bytes(pickle.dumps(arrays(untraced)))
    run_python(WITHOUT_TORCH, tmp_path)
    found = [torch.from_numpy(array) for array in pickle.loads((tmp_path / "answer").read_bytes())]
    # With gradients on, torch's Transformer layers leave their fused path, which zeroes padded positions.
    expected = tree_map_only(torch.Tensor, torch.detach, tree_leaves(model(**untraced)))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
