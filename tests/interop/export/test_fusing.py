"""Exported code joins what it can into one operation, and nothing whose parts something else needs."""

import pytest
import timm
import torch
import transformers as hf
from exporting import assert_matches, assert_passes_ruff
from torch import nn
from torch.nn import functional as F

import fatwood as fw

IMAGES = [(torch.randn(1, 4, 6, 6),), (torch.randn(2, 4, 7, 9),)]


class Block(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        self.skip, self.body = nn.Conv2d(4, 4, 1), body
        self.norm.running_mean.normal_()

    def forward(self, x):
        return self.body(self, x)


def residual(self, x):
    y = self.norm(self.conv(x))
    y += self.skip(x)
    return self.act(y)


def reused(self, x):
    y = self.norm(self.conv(x))
    return F.silu(y) * y


def changed_in_place(self, x):
    y = self.conv(x)
    return self.act(y) * y


def input_written_meanwhile(self, x):
    x = x * 1.5
    y = self.conv(x)
    x.mul_(2)
    return F.relu(y) * x


def viewed_before(self, x):
    y = self.conv(x)
    view = y[:, :1]
    y.relu_()
    return y * view


def doubled(self, x):
    y = self.conv(x)
    return F.relu(y + y)


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (residual, "nn.fused(x, self.conv, self.norm, self.skip(x), self.act)"),
        (reused, "nn.fused(x, self.conv, self.norm)"),
        (changed_in_place, None),
        (input_written_meanwhile, None),
        (viewed_before, None),
        (doubled, None),
    ],
)
def test_a_layer_takes_the_steps_that_alone_use_its_result(export, body, line):
    model = Block(body).eval()
    exported = export(model, IMAGES)
    assert line in exported.source if line else "fused" not in exported.source
    assert_matches(exported, model, torch.randn(3, 4, 5, 8))


def test_a_wider_operand_that_is_added_in_place_keeps_the_dtype(export):
    def body(self, x):
        y = self.conv(x)
        y += x.double()
        return y.relu()

    model = Block(body).eval()
    assert_matches(export(model, IMAGES), model, torch.randn(3, 4, 5, 8))


def normalized(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def one_head_of_queries(self, x):
    batch, heads, length, features = x.shape
    keys = x[:, :, None, :, :].expand(batch, heads, 2, length, features).reshape(batch, heads * 2, length, features)
    return F.scaled_dot_product_attention(x[:, :1], keys, keys)


@pytest.mark.parametrize(
    "body",
    [
        lambda self, x: self.gain * normalized(x[..., :1]),
        lambda self, x: self.gain * normalized(x.sign().half()),
        one_head_of_queries,
    ],
)
def test_an_idiom_that_broadcasts_or_widens_its_input_stays_as_it_is(export, body):
    model = nn.Sequential(Block(body), nn.Tanh()).eval()
    model[0].gain = nn.Parameter(torch.randn(8))
    exported = export(model, [(torch.randn(2, 2, 3, 8),), (torch.randn(3, 2, 5, 8),)])
    assert "rms_norm" not in exported.source
    assert "enable_gqa" not in exported.source
    assert_matches(exported, model, torch.randn(4, 2, 6, 8))


def test_timms_norms_become_ours_and_still_train(export):
    model = timm.create_model("mobilenetv3_small_050", num_classes=3).eval()
    exported = export(model, [(torch.randn(1, 3, 32, 32),), (torch.randn(2, 3, 32, 32),)])
    assert "BatchNormAct2d" not in exported.source
    assert "nn.fused(x, self.conv_stem, self.bn1, F.hardswish)" in exported.source
    assert_passes_ruff(exported.folder)

    x = torch.randn(4, 3, 32, 32)
    wrapped = fw.torch.wrap(exported).train()
    torch.testing.assert_close(wrapped(x), model.train()(x), rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(wrapped.bn1.running_mean, model.bn1.running_mean)


def test_a_llama_gets_one_operation_for_each_idiom(export):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = hf.LlamaModel(hf.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)).eval()
    calls = [torch.randint(50, shape) for shape in ((2, 5), (3, 7), (1, 9))]
    calls = [{"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False} for ids in calls]
    exported = export(model, calls[:2])
    for operation in ("F.rms_norm(", "F.rotary_embedding(", "enable_gqa=True", "nn.SiLU()"):
        assert operation in exported.source
    assert "rsqrt" not in exported.source
    expected = model(**calls[2]).last_hidden_state
    torch.testing.assert_close(exported(**calls[2]).last_hidden_state.torch(), expected)
    torch.testing.assert_close(fw.torch.wrap(exported)(**calls[2]).last_hidden_state, expected)


class Cached(nn.Module):
    def __init__(self, edits):
        super().__init__()
        self.edits = edits

    def forward(self, cache, new):
        cache = torch.cat([cache, new], -2)
        cache = cache.mul_(2) if self.edits else cache
        return cache, F.scaled_dot_product_attention(new, cache, cache)


@pytest.mark.parametrize("edits", [False, True])
def test_a_cache_grows_in_place_unless_the_model_writes_to_it(export, edits):
    model, new = Cached(edits), torch.randn(1, 2, 1, 4)
    exported = export(model, [(torch.randn(1, 2, length, 4), new) for length in (3, 5)])
    assert ("F.extend_cache(" in exported.source) != edits
    first, _ = exported(torch.ones(1, 2, 6, 4), new)
    second = tuple(tensor.torch() for tensor in exported(first, new))
    torch.testing.assert_close(first.torch(), model(torch.ones(1, 2, 6, 4), new)[0])
    torch.testing.assert_close(second, model(first.torch(), new))
    torch.testing.assert_close(fw.torch.wrap(exported)(first.torch(), new), second)


def test_a_quantized_package_multiplies_in_integers_unless_told_not_to(export):
    model, x = nn.Sequential(nn.Linear(256, 64)), torch.randn(9, 256)
    exported = export(model, [(x,)], quantize=8)
    in_integers = exported(x).torch()
    fw.nn.quantize_activations(exported, False)
    in_floats = exported(x).torch()
    torch.testing.assert_close(in_floats, F.linear(x, exported[0].weight.dequantize().torch(), model[0].bias))
    assert 1e-4 < (in_integers - in_floats).abs().max() < 0.03
