"""What works inside the methods of a wrapped module, and that nothing changes outside them."""

import functools
import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from wrap_models import IDS, Calls, tagger, train

import fatwood as fw
import fatwood.nn.functional as F
from fatwood import cat, float64, nn

TABLE = fw.tensor([10.0, 20.0, 30.0])
ARRAY = np.array([1, 2, 4], np.float32)

# Each takes a vector of three elements, which has a gradient when it is torch's.
EXPRESSIONS = """
x + fw.arange(3)
cat([x, TABLE])
fw.cat(tensors=(x, x), dim=-1)
fw.stack([x, fw.zeros(3, dtype=fw.float32, device=x.device)])
x + fw.ones(3, dtype="float64")
x * fw.full(3, 2, fw.int64)
x * fw.tensor([1, 2, 3], "f32")
x + fw.full_like(x, 2) + fw.zeros_like(TABLE)
F.softmax(F.gelu(x), -1)
F.layer_norm(x, 3)
F.linear(x, fw.stack([TABLE, x]).half())
fw.matmul(x, TABLE.half())
fw.maximum(x, 2)
fw.add(x, ARRAY)
x + fw.from_numpy(ARRAY)
x.to(fw.float64)
x.to(float64)
x.to(dtype=float64, device=TABLE.device)
x.to(TABLE.device, float64)
x.sum(0, dtype=float64)
x.softmax(0, float64)
x.type_as(TABLE.double())
x * (x.dtype == fw.float32) * (fw.float32 == x.dtype) * (x.double().dtype == float64) * (x.dtype != float64)
x * (x.dtype is fw.float32) * (x.double().dtype in (fw.int64, float64)) * (x.dtype == TABLE.dtype)
x * fw.finfo(x.dtype).eps
x * isinstance(x, fw.Tensor) * fw.is_tensor(x) * isinstance(TABLE, fw.Tensor) * (not isinstance(x, fw.Parameter))
x * TABLE
TABLE * x
TABLE / x - TABLE**x
TABLE @ x
TABLE.matmul(x)
TABLE.to(x.device)[:2].sum() * x
TABLE[x.long()[:1]] * x
x[TABLE > 15] if x.device.type == "cpu" else x[1:]
x.masked_fill(TABLE > x * 15, 0)
TABLE.expand_as(x).clone().mul_(x)
fw.where(TABLE < 15, x, 0.0)
fw.topk(x, 2).values
F.mse_loss(x, TABLE)
fw.as_tensor(x) + fw.as_tensor([1, 2, 3]) + fw.as_tensor(TABLE, fw.float64)
x + x.new_ones(3, dtype=float64) + fw.linspace(0, 1, 3) + fw.eye(3)[0]
fw.einsum("i,i->", x, TABLE) + fw.linalg.norm(x)
fw.clone(x, memory_format=fw.contiguous_format).contiguous(memory_format=fw.contiguous_format)
fw.addmm(x, x[None], fw.eye(3).half())
fw.sort(x, dim=0, descending=True, stable=True).values + x[fw.argsort(x, 0, stable=True)]
fw.sum(x, None, keepdim=True) + fw.mean(x, axis=None, keepdims=True) + fw.logsumexp(x, axis=0)
fw.std_mean(x, None, unbiased=False, keepdim=True)[0] + fw.var(x) + fw.sum(x[0])
fw.flip(x, 0) + fw.tile(x[:1], 3)
""".strip().splitlines()


def module_of(expression):
    names = {"fw": fw, "F": F, "cat": cat, "float64": float64, "TABLE": TABLE, "ARRAY": ARRAY}
    return Calls(eval(f"lambda self: (lambda x: {expression})(self.weight * 0.7)", names))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_gives_fatwoods_answer_with_a_gradient(expression):
    model = module_of(expression)
    wrapped = fw.torch.wrap(model)
    torch.testing.assert_close(result := wrapped(), model().torch())
    result.square().sum().backward()
    assert wrapped.weight.grad.any()
    assert wrapped.to("meta")().is_meta


def test_unique_consecutive_gives_its_inverse_and_its_counts():
    for option, expected in [("return_inverse", [0, 0, 1]), ("return_counts", [2, 1])]:
        wrapped = fw.torch.wrap(module_of(f"fw.unique_consecutive(fw.tensor([7, 7, 4]), {option}=True)[1]"))
        assert wrapped().tolist() == expected


def test_a_constant_written_in_place_keeps_the_gradient():
    scratch = fw.zeros(3)

    def forward(self):
        scratch[1:] = self.weight[:2]
        return scratch.sum()

    wrapped = fw.torch.wrap(Calls(forward))
    wrapped().backward()
    assert wrapped.weight.grad.tolist() == [1, 1, 0]
    assert scratch.tolist() == [0, 1, 2]


class Attributes(nn.Module):
    bias = None

    def __init__(self):
        self.mask = fw.tensor([1.0, 0.0])
        self.tables = {"a": [fw.ones(2)]}
        self.type = nn.Linear(2, 2)
        self.bias = fw.Parameter(fw.zeros(2))
        self.dropout = nn.Dropout(1.0)
        self.aliases = [self.type, self.bias]
        self.steps = [lambda x: self.dropout(x), self.add_bias, functools.partial(self.dropout)]

    def add_bias(self, x):
        return x + self.bias

    def forward(self, x):
        x = self.aliases[0](x) * self.mask + self.tables["a"][0] + self.aliases[1]
        for step in self.steps:
            x = step(x)
        return x


def test_plain_attributes_refer_to_the_wrapped_module_and_move_with_it():
    model = Attributes()
    wrapped = fw.torch.wrap(model).eval()
    result = wrapped(torch.ones(2))
    torch.testing.assert_close(result, model.eval()(fw.ones(2)).torch())
    result.sum().backward()
    assert wrapped.bias.grad.tolist() == [2, 2]
    assert wrapped.type.bias.grad.tolist() == [1, 0]
    assert wrapped.to("meta")(torch.ones(2, device="meta")).is_meta


def test_new_tensors_go_to_the_modules_device():
    class Positions(nn.Module):
        def forward(self):
            return fw.arange(3), fw.tensor([1]), fw.randn(2), fw.zeros(1, device="cpu"), TABLE

    inner = Calls(lambda self: self.child())
    inner.child = Positions()
    for model in (Positions(), inner):
        assert [one.is_meta for one in fw.torch.wrap(model).to("meta")()] == [True, True, True, False, True]
    assert fw.torch.wrap(tagger(fw)).to("meta")(IDS.to("meta")).shape == (3, 4, 11)


def test_arrays_and_fatwoods_tensors_are_taken_as_input():
    wrapped = fw.torch.wrap(Calls(lambda self, x: x.matmul(self.weight)))
    assert [wrapped(x).item() for x in (ARRAY, TABLE)] == [17, 140]


class Output(dict):
    pass


class Base(nn.Module):
    def __init_subclass__(cls, *, width):
        cls.width = width

    def forward(self, x):
        return cat([x, x])


class Coder(Base, width=2):
    def __init__(self):
        self.weight = fw.Parameter(fw.ones(self.width))

    def forward(self, x):
        return Output(both=super().forward(self.encode(x)))

    def encode(self, x):
        return fw.sin(x * self.weight)

    def stream(self, x):
        for _ in range(2):
            x = yield fw.sin(x * self.weight)

    @property
    def twice(self):
        return cat([self.weight, self.weight])

    @staticmethod
    def static(x):
        return fw.sin(x)

    @classmethod
    def of_class(cls, x):
        return fw.sin(x) * cls.width


def test_every_sort_of_method_runs_on_torchs_tensors():
    wrapped, x = fw.torch.wrap(Coder()), torch.ones(2, requires_grad=True)
    output, stream = wrapped(x), wrapped.stream(x)
    assert type(output) is Output
    results = [output["both"], wrapped.forward(x)["both"], wrapped.encode(x=x), wrapped.twice, next(stream)]
    assert type(fw.ones(1)) is fw.Tensor
    results += [stream.send(x), wrapped.static(x), wrapped.of_class(x)]
    assert all(result.grad_fn is not None for result in results)
    assert list(stream) == []
    assert list(inspect.signature(wrapped.encode).parameters) == ["x"]


class Stack(nn.Sequential):
    def __init__(self, depth):
        super().__init__(*(nn.Linear(2, 2) for _ in range(depth)))

    def forward(self, x):
        return super().forward(x) + self[1:](x) + self[-1](x) * len(self)


class Containers(nn.Module):
    def __init__(self):
        self.stack = Stack(3)
        self.layers = nn.ModuleList([nn.Linear(2, 2), nn.Tanh()])
        self.heads = nn.ModuleDict({"a": nn.Linear(2, 2)})
        self.scales = nn.ParameterList([fw.rand(2), fw.rand(2)])
        self.shifts = nn.ParameterDict({"a": fw.rand(2)})

    def forward(self, x):
        for layer, scale in zip(self.layers[:], self.scales[:], strict=True):
            x = layer(self.stack(x)) * scale
        return sum(head(x) + self.shifts[name] for name, head in self.heads.items() if name in self.shifts)


def test_containers_and_their_subclasses_work():
    model = Containers()
    wrapped = fw.torch.wrap(model)
    torch.testing.assert_close(result := wrapped(torch.ones(2)), model(fw.ones(2)).torch())
    result.sum().backward()
    assert all(parameter.grad is not None for parameter in wrapped.parameters())
    assert list(wrapped.state_dict()) == list(model.state_dict())
    assert "(a): Linear(in_features=2, out_features=2, bias=True)" in repr(wrapped)


def test_float32_input_runs_on_half_precision_weights():
    model = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.LayerNorm(3), nn.Linear(3, 2)).half()
    wrapped, x = fw.torch.wrap(model), torch.rand(5, 2, 3)
    wrapped(x).square().sum().backward()
    assert all(parameter.grad.dtype == torch.float16 for parameter in wrapped.parameters())
    assert model[1].running_mean.numpy().all()
    torch.testing.assert_close(wrapped.eval()(x), model.eval()(x.numpy()).torch(), rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
def test_torchs_compiler_leaves_it_working():
    wrapped = fw.torch.wrap(Calls(lambda self, x: cat([self.weight * x, TABLE])))
    torch.compile(lambda x: wrapped(x + 1).sum(), backend="eager")(torch.ones(3)).backward()
    assert wrapped.weight.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("cls", [nn.LSTM, nn.GRUCell])
def test_float32_input_runs_on_a_half_precision_recurrent_layer(cls):
    model, x = cls(2, 3).half(), torch.rand(4, 2)
    torch.testing.assert_close(fw.torch.wrap(model)(x)[0], model(x.numpy())[0].torch())


def test_autocast_applies():
    wrapped = fw.torch.wrap(tagger(fw))
    with torch.autocast("cpu", torch.bfloat16):
        result = wrapped(IDS)
    assert result.dtype == torch.bfloat16
    result.sum().backward()
    assert wrapped.norm.weight.grad.dtype == torch.float32


def test_the_originals_hooks_run_until_they_are_removed():
    model = Calls(lambda self: self.weight)
    wrapped = fw.torch.wrap(model)
    wrapped.register_forward_hook(lambda module, args, output: output * 2)
    with model.register_forward_hook(lambda module, args, output: cat([output, module.weight])):
        assert wrapped().tolist() == [2, 4, 6, 1, 2, 3]
    assert wrapped().tolist() == [2, 4, 6]


def test_torchs_hooks_run():
    wrapped, seen = fw.torch.wrap(tagger(fw)), []
    wrapped.norm.register_forward_hook(lambda module, args, output: seen.append(output.shape))
    wrapped.head.register_full_backward_hook(lambda module, inputs, outputs: seen.append("backward"))
    train(wrapped, 1)
    assert seen == [(3, 8, 4), "backward"]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_runs_the_function_again_with_its_gradient(use_reentrant):
    runs = []

    def step(x):
        runs.append(1)
        return fw.sin(x * fw.arange(3))

    def gradient(checkpoint, get_step):
        model = Calls(lambda self: checkpoint(get_step(self), self.weight, use_reentrant=use_reentrant))
        model.child = Calls(lambda self, x: step(x))
        wrapped = fw.torch.wrap(model)
        wrapped().sum().backward()
        return wrapped.weight.grad

    expected = torch.cos(torch.tensor([0.0, 2, 6])) * torch.arange(3)
    torch.testing.assert_close(gradient(fw.utils.checkpoint.checkpoint, lambda self: step), expected)
    torch.testing.assert_close(gradient(torch.utils.checkpoint.checkpoint, lambda self: self.child), expected)
    assert len(runs) == 4


def test_torchs_checkpointing_of_a_plain_function_is_refused_in_the_backward_pass():
    model = Calls(lambda self: torch.utils.checkpoint.checkpoint(fw.sin, self.weight, use_reentrant=True))
    loss = fw.torch.wrap(model)().sum()
    with pytest.raises(TypeError, match=r"fatwood\.utils\.checkpoint"):
        loss.backward()


def test_a_call_without_a_counterpart_refuses_to_drop_a_gradient(tmp_path):
    wrapped = fw.torch.wrap(Calls(lambda self: fw.save({"x": self.weight * 2}, tmp_path / "x.bpk")))
    with pytest.raises(TypeError, match="would lose a gradient"):
        wrapped()
    with torch.no_grad():
        wrapped()
    assert fw.load(tmp_path / "x.bpk")["x"].tolist() == [2, 4, 6]


def test_parameters_that_get_no_gradient_are_reported():
    model = Calls(lambda self: self.hidden[0](self.weight))
    model.hidden = [nn.Linear(3, 1, bias=False)]
    with pytest.warns(UserWarning, match=r"shape \(1, 3\) is not registered"):
        assert fw.torch.wrap(model)().requires_grad
    model.tail = model.weight[1:]
    with pytest.warns(UserWarning, match=r"Calls\.tail is a view of a parameter"):
        fw.torch.wrap(model)


def test_a_thread_that_forward_starts_is_told_that_it_drops_a_gradient():
    with ThreadPoolExecutor(1) as pool:
        wrapped = fw.torch.wrap(Calls(lambda self: pool.submit(fw.sin, self.weight * 2).result()))
        with pytest.warns(UserWarning, match="another thread"):
            wrapped()


def assert_ordinary():
    assert type(cat([TABLE[:1] * 2, fw.arange(2.0)])) is fw.Tensor
    assert type(fw.float32) is fw.DType
    assert not isinstance(torch.ones(1), fw.Tensor)
    assert not hasattr(TABLE, "__torch_function__")


def test_other_threads_are_not_affected():
    barrier = threading.Barrier(3, timeout=30)

    def forward(self):
        barrier.wait()
        barrier.wait()
        return cat([self.weight, TABLE])

    wrapped = fw.torch.wrap(Calls(forward))
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(wrapped) for _ in range(2)]
        barrier.wait()
        try:
            assert_ordinary()
        finally:
            barrier.wait()
        assert all(future.result().requires_grad for future in futures)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_fatwood_as_it_was(error):
    def fail(self):
        raise error

    model = Calls(lambda self: self.child())
    model.child = Calls(fail)
    with pytest.raises(error):
        fw.torch.wrap(model)()
    assert_ordinary()


def test_functions_and_classes_still_pickle_and_describe_themselves():
    fw.torch.wrap(nn.Identity())
    for one in (fw.cat, fw.zeros, F.gelu, fw.Tensor, fw.float32):
        assert pickle.loads(pickle.dumps(one)) is one
    assert (repr(fw.flip), str(inspect.signature(fw.flip))) == ("<built-in function flip>", "(input, dims)")
