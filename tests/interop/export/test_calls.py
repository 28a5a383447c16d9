"""The forms that arguments, results and state can have."""

import collections
import copy
import dataclasses

import pytest
import torch
import transformers as hf
from exporting import Lambda, assert_matches, assert_passes_ruff
from torch import nn

import fatwood as fw

Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Summary:
    total: torch.Tensor
    count: int


class Options(nn.Module):
    def forward(self, x, unused=None, mask=None, scale=1.0, *, mode="sum", extra=None):
        x = x * scale if mask is None else x.masked_fill(mask, 0) * scale
        if extra is not None:
            x = x + extra["shift"] + extra["more"][1]
        return x.sum(1) if mode == "sum" else x.amax(1)


def test_keywords_defaults_and_nested_arguments(export):
    model, x, y = Options(), torch.randn(2, 3), torch.randn(4, 3)
    extra = {"shift": torch.randn(3), "more": [torch.randn(1), 2]}
    exported = export(model, [(x,), {"x": y, "mask": y > 0, "scale": 2.0}, {"x": x, "mode": "max", "extra": extra}])
    assert_passes_ruff(exported.folder)
    z = torch.randn(7, 3)
    assert_matches(exported, model, z)
    assert_matches(exported, model, z, mask=z < 0, scale=-3.5)
    assert_matches(
        exported, model, z, scale=4.0, mode="max", extra={"shift": torch.ones(3), "more": (torch.ones(1), 9)}
    )
    with pytest.raises(ValueError, match="export the model again"):
        exported(z.numpy(), mode="mean")
    with pytest.raises(TypeError):
        exported(z.numpy(), (z < 0).numpy())  # In torch this would be `unused`.


def test_a_default_that_no_example_used_is_refused(export):
    exported = export(Options(), [{"x": torch.randn(2, 3), "mode": "max"}])
    with pytest.raises(ValueError, match="mode must be 'max', not 'sum'"):
        exported(fw.zeros(2, 3))


def test_results_keep_their_nesting_and_names(export):
    model = Lambda(lambda x: {"a b": [x, None, "text"], 3: Pair(x.min(), x.max(0)), "rest": Summary(x.sum(), len(x))})
    result = export(model, [(torch.randn(2),), (torch.randn(3),)])(fw.tensor([1.0, 5.0, 2.0, 0.0]))
    assert list(result) == ["a b", 3, "rest"]
    assert result["a b"][1:] == [None, "text"]
    low, high = result[3]
    assert (low.item(), result[3].high.indices.item(), high.values.item()) == (0, 1, 5)
    assert (result["rest"].total.item(), result["rest"]["count"], result["rest"][1]) == (8, 4, 4)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
        self.head.weight = self.words.weight
        self.inner = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.again = nn.ModuleList([self.inner[0]] * 2)
        self.idle = nn.Linear(2, 2)
        self.register_buffer("offset", torch.randn(4), persistent=False)
        self.register_buffer("never_read", torch.randn(4), persistent=False)
        self.tables = {"gain": [torch.randn(4)]}

    def encode(self, ids):
        return self.inner(self.words(ids)) + self.offset

    def decode(self, code):
        for layer in self.again:
            code = layer(code) * self.tables["gain"][0]
        return self.head(code + torch.Tensor([1, 2, 3, 4]))

    def forward(self, ids):
        return self.decode(self.encode(ids))


def test_methods_share_one_set_of_weights_with_its_ties_and_constants(export):
    model = Autoencoder()
    ids = [(torch.randint(9, (size,)),) for size in (2, 3)]
    exported = export(model, {"encode": ids, "decode": [(torch.randn(2, 4),), (torch.randn(3, 4),)], "forward": ids})
    assert_matches(exported.encode, model.encode, torch.arange(9))
    assert_matches(exported.decode, model.decode, torch.randn(6, 4))
    assert_matches(exported, model, torch.arange(5))
    assert exported.head.weight is exported.words.weight
    assert exported.again[0] is exported.again[1] is exported.inner[0]
    assert set(dict(exported.named_buffers())) == {"offset", "tables_gain_0", "constant"}
    assert set(model.state_dict()) == set(exported.state_dict())
    assert_passes_ruff(exported.folder)


def test_a_constant_that_is_written_to_starts_afresh_in_each_call(export):
    model = Lambda(lambda x: torch.Tensor([1, 2]).add_(x))
    exported = export(model, [(torch.randn(2),)])
    for _ in range(2):
        assert_matches(exported, model, torch.ones(2))


def test_writes_through_views_and_into_arguments(export):
    def function(x):
        y = x.clone()
        column, before = y[:, 0], y * 2
        column += 1
        y[y > 1] = 0
        x.mul_(3)
        return before, column, y.unsqueeze_(0)

    exported = export(Lambda(function), [(torch.randn(2, 3),), (torch.randn(4, 3),)])
    assert_matches(exported, function, torch.randn(5, 3))
    exported(x := fw.ones(1, 3))
    assert x.tolist() == [[3, 3, 3]]


class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(32), persistent=False)

    def forward(self, x, start):
        self.seen[start : start + len(x)] = x
        return self.seen[: start + len(x)].sum()


def test_a_cache_in_a_buffer_lasts_from_call_to_call(export):
    model = Ring()
    exported = export(model, [(torch.randn(3), 0), (torch.randn(2), 3)])
    assert not model.seen.any()
    for start, count in [(0, 4), (4, 1), (5, 7)]:
        assert_matches(exported, model, torch.randn(count), start)


def test_a_parameter_that_calls_write_to_is_exported_as_it_was_and_is_no_constant(export):
    class Drifting(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.zeros(1), requires_grad=False)

        def forward(self, x):
            self.shift += 1
            return x + self.shift.tolist()[0]

    model = Drifting()
    exported = export(model, [(torch.randn(2),), (torch.randn(3),)])
    assert model.shift.item() == 0
    for _ in range(3):
        assert_matches(exported, model, torch.randn(4))


def test_values_that_pass_between_modules_as_attributes(export):
    class Gate(nn.Module):
        def forward(self, x):
            self.last = x.sigmoid()
            return x * self.given

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.out = Gate(), nn.Linear(3, 3)
            self.out.register_forward_hook(lambda module, args, result: result + args[0])

        def forward(self, x):
            self.gate.given = x.cos()
            return self.out(self.gate(x)) + self.gate.last

    model = Model()
    exported = export(model, [(torch.randn(2, 3),), (torch.randn(4, 3),)])
    assert not hasattr(model.gate, "last")
    assert_matches(exported, model, torch.randn(5, 3))


@pytest.mark.filterwarnings("ignore:.*checked only at its examples")  # A full window's length cannot grow.
@pytest.mark.parametrize("window", [None, 4])
def test_a_language_model_generates_with_its_cache(export, window):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = hf.MistralConfig(vocab_size=50, num_hidden_layers=5, sliding_window=window, initializer_range=0.5, **sizes)
    model = hf.MistralForCausalLM(config).eval()

    def step(batch, past, new):
        with torch.no_grad():
            cache = model(torch.randint(50, (batch, past))).cache
        return {"input_ids": torch.randint(50, (batch, new)), "cache": cache}

    examples = [{"input_ids": torch.randint(50, (2, 3))}, step(2, 2, 1), step(3, 7, 2)]
    exported = export(model, examples)
    assert exported.source.count("class MistralAttention") == 1
    assert_passes_ruff(exported.folder)

    ids = torch.randint(50, (1, 2))
    result = exported(ids.numpy())
    for _ in range(9):
        ids = torch.cat([ids, torch.randint(50, (1, 1))], 1)
        result = exported(ids[:, -1:].numpy(), cache=result.cache)
        torch.testing.assert_close(result.logits.torch(), model(ids).logits[:, -1:], rtol=1e-3, atol=1e-3)
    assert len(result.cache) == 5


def test_the_model_the_examples_and_the_random_state_are_left_as_they_were(export):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(3), nn.Dropout()).train()
    x = torch.randn(4, 3)
    before, state, seed = x.clone(), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    call = nn.Module.__call__
    exported = export(model, [(x,)])
    assert all(module.training for module in model.modules())
    torch.testing.assert_close((x, model.state_dict(), torch.get_rng_state()), (before, state, seed), rtol=0, atol=0)
    assert nn.Module.__call__ is call
    assert not torch.compiler.is_compiling()
    assert_matches(exported, model.eval(), torch.randn(4, 3))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_a_model_of_another_dtype_keeps_it(export, dtype):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.GELU()).to(dtype)
    exported = export(model, [(torch.randn(2, 4, dtype=dtype),)])
    x = torch.randn(2, 4, dtype=dtype)
    torch.testing.assert_close(exported(fw.from_dlpack(x)).torch(), model(x).detach(), rtol=0.05, atol=0.05)


def test_inference_mode_and_compiled_parts(export):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)
            self.finish = torch.compile(lambda y: y.relu_() * 2, backend="eager")

        @torch.inference_mode()
        def forward(self, x):
            return self.finish(self.layer(x))

    model = Model()
    with torch.inference_mode():
        exported = export(torch.compile(model, backend="eager"), [(torch.randn(2, 3),), (torch.randn(4, 3),)])
    assert_matches(exported, model, torch.randn(5, 3))
