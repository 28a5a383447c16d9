import pytest
import torch
import transformers as hf
from torch import nn

import fatwood as fw


class Mixed(nn.Module):
    """It reads its weights in every way: in layers, in functions, tied, and as plain tensors."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(64, 64), nn.Linear(64, 64)
        self.head.weight = self.words.weight
        self.rnn, self.attention = nn.GRU(64, 64), nn.MultiheadAttention(64, 4)
        self.conv, self.norm = nn.Conv1d(64, 64, 3, padding=1), nn.LayerNorm(64)
        self.matrix, self.positions = nn.Parameter(torch.randn(64, 64) / 8), nn.Parameter(torch.randn(32, 64))

    def forward(self, ids):
        x = self.words(ids) + self.positions[: len(ids)] + self.words.weight[0]
        x = self.rnn(nn.functional.linear(x, self.matrix) + nn.functional.embedding(ids, self.matrix))[0]
        x = self.conv(self.attention(x, x, x)[0].T).T + x
        return self.head(self.norm(x))


EXAMPLES = [(torch.arange(5),), (torch.arange(9),)]


@pytest.mark.parametrize(
    ("options", "share", "limit"),
    [
        ({"dtype": "float16"}, 0.55, 2e-3),
        ({"dtype": torch.bfloat16}, 0.55, 2e-2),
        ({"quantize": 8}, 0.35, 3e-2),
        ({"quantize": 4, "dtype": fw.float16}, 0.22, 0.25),
    ],
)
def test_the_report_says_what_shrinking_did(export, options, share, limit):
    model = Mixed()
    exported = export(model, EXAMPLES, **options)
    report = exported.report
    assert report.nbytes == (exported.folder / "weights.bpk").stat().st_size < share * report.original_nbytes
    assert exported.head.weight is exported.words.weight
    assert exported.head.weight.storage_kind == "mapped"

    pairs = [(exported(ids.numpy()).torch(), model(ids).detach()) for (ids,) in EXAMPLES]
    assert all(found.dtype == torch.float32 for found, _ in pairs)
    measured = max(float((found - expected).abs().max() / expected.abs().max()) for found, expected in pairs)
    assert report.shrunk_differences == {"result": pytest.approx(measured, rel=0.01)}
    assert report.difference < 1e-5 < measured < limit
    assert f"result: by up to {report.shrunk_differences['result']:.1e}" in str(report)


def test_gpt2s_transposed_matrices_are_quantized(export):
    model = hf.GPT2Model(hf.GPT2Config(vocab_size=64, n_embd=64, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0))
    exported = export(model, [{"input_ids": ids[None], "use_cache": False} for (ids,) in EXAMPLES], quantize=8)
    assert exported.h[0].mlp.c_fc.weight.is_quantized
    assert "dequantize" not in exported.source
    assert 'F.gelu(input, approximate="tanh")' in exported.source
    # They are stored along the sum, as the integer kernels need them.
    layer, x = exported.h[0].mlp.c_fc, fw.randn(1, 9, 64)
    torch.testing.assert_close(layer.weight.dequantize().torch(), model.h[0].mlp.c_fc.weight, rtol=0, atol=1e-3)
    assert 1e-4 < (layer(x) - x @ layer.weight.dequantize() - layer.bias).abs().max() < 0.02
    assert exported.report.shrunk_differences["result['last_hidden_state']"] < 0.02


def test_a_large_change_gives_a_warning(export):
    model = nn.Sequential(nn.Linear(64, 64, bias=False))
    null = torch.linalg.svd(model[0].weight.detach())[2][-1]
    with pytest.warns(UserWarning, match="shrinking the weights changes result by"):
        export(model, [(null * 10,)], quantize=4)


def test_a_misaligned_tied_weight_is_stored_once(export):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    memory = torch.frombuffer(bytearray(64 * 64 * 4 + 1), dtype=torch.float32, offset=1)
    model[0].weight = model[1].weight = nn.Parameter(memory.reshape(64, 64))
    assert export(model, [(torch.randn(2, 64),)]).report.nbytes < 1.5 * memory.nbytes
