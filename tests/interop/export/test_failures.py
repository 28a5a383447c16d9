"""An export that cannot be right says why, and writes nothing."""

import pytest
import torch
from exporting import Lambda
from torch import nn

import fatwood as fw

X = [(torch.eye(3) + 1,)]


def refusal(model, examples, tmp_path, error=fw.ExportError, **options):
    with pytest.raises(error) as caught:
        fw.torch.export(model, examples, tmp_path / "nested/shipped", **options)
    assert list(tmp_path.iterdir()) == []
    return str(caught.value)


def several(x):
    spectrum = torch.fft.fft(x).abs()
    inverse = torch.linalg.inv(x)
    torch.linalg.det(x)  # Nothing uses this one.
    return spectrum + inverse + torch.randn_like(x) + torch.from_numpy(x.numpy())


def test_unsupported_operations_are_listed_at_once_with_their_places(tmp_path):
    message = refusal(nn.Sequential(nn.ReLU(), Lambda(several)), X, tmp_path)
    first = several.__code__.co_firstlineno
    for what, offset in [("torch.fft.fft", 1), ("torch.linalg.inv", 2), ("Tensor.numpy", 4), ("as an argument", 4)]:
        assert f"{what}\n    at {__file__}:{first + offset}, in 1 (Lambda)" in message
    assert "torch.randn_like, which is random" in message
    assert "linalg.det" not in message


def test_a_mismatch_names_the_first_module_that_differs(tmp_path):
    two_faced = Lambda(lambda x: x + 0.01 * torch.compiler.is_exporting())
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Tanh(), two_faced), nn.Linear(3, 3))
    message = refusal(model, X, tmp_path)
    assert "does not match torch on example 1 of forward(): result differs by up to" in message
    assert message.endswith("The first module that differs is 1.1 (Lambda)")


def test_a_mismatch_at_another_size_is_found(tmp_path):
    model = Lambda(lambda x: x + 1 if len(x) < 10 else x + torch.compiler.is_exporting())
    message = refusal(model, [(torch.ones(2),), (torch.ones(8),)], tmp_path)
    assert "on forward() with x of shape [14]" in message


@pytest.mark.parametrize("factor", [lambda calls: calls, lambda calls: calls > 1000])
def test_state_that_is_reassigned_between_calls(tmp_path, factor):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return x * factor(self.calls)

    model = Counter()
    assert "keeps state between calls by assigning to calls" in refusal(model, X, tmp_path)
    assert model.calls == 0


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.is_scaled, self.last = nn.Parameter(torch.ones(3)), False, torch.zeros(3, 3)
        self.row = self.last[0]

    def remember(self, x):
        self.last = x * 2
        return self.last

    def recall(self, x):
        return x + self.last

    def through_a_view(self, x):
        result = x + self.last
        self.row.copy_(x[0])
        return result

    def scale_once(self, x):
        if not self.is_scaled:
            self.weight.data.mul_(2)
            self.is_scaled = True
        return x * self.weight

    def replace(self, x):
        self.weight.data = self.weight * 2
        return x * self.weight


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        (["remember", "recall"], "keeps state between calls by assigning to last"),
        (["through_a_view"], "two attributes that view the same memory"),
        (["scale_once"], "keeps state between calls by assigning to is_scaled"),
        (["replace"], "assigning to Tensor.data"),
    ],
)
def test_state_that_shows_only_in_a_later_call(tmp_path, methods, words):
    model = Stateful()
    assert words in refusal(model, dict.fromkeys(methods, X), tmp_path)
    assert (model.weight.tolist(), model.is_scaled, model.last.any()) == ([1, 1, 1], False, False)


def test_results_that_are_left_in_an_argument(tmp_path):
    class Filler(nn.Module):
        def forward(self, x, cache):
            cache["last"] = x * 2
            return x + 1

    assert "stores tensors in its argument cache" in refusal(Filler(), [(torch.ones(1), {})], tmp_path)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript(tmp_path):
    unit = torch.jit.CompilationUnit("def shifted(x):\n    return x.cos() + 1\n")
    assert "runs outside Python" in refusal(Lambda(unit.shifted), X, tmp_path)
    assert "0 is TorchScript" in refusal(nn.Sequential(torch.jit.trace(nn.ReLU(), X[0])), X, tmp_path, TypeError)


@pytest.mark.parametrize(
    ("examples", "options", "error", "words"),
    [
        (X[0], {}, TypeError, "examples is a list of calls"),
        (X[0][0], {}, TypeError, "examples is a list of calls"),
        ({"input": X[0][0]}, {}, TypeError, "examples is a list of calls"),
        ([], {}, ValueError, "at least one example"),
        ({"encode": X}, {}, ValueError, "Linear has no method 'encode'"),
        ([{"y": X[0][0]}], {}, TypeError, "example 1 does not fit forward()"),
        ([(X[0][0].numpy(),)], {}, TypeError, "input holds an object of type ndarray"),
        ([(X[0][0].to("meta"),)], {}, ValueError, "input is on meta"),
        ([*X, (torch.ones(4),)], {}, fw.ExportError, "torch fails on example 2 of forward()"),
        (X, {"quantize": 5}, ValueError, "4 or 8 bits"),
        (X, {"dtype": torch.int8}, ValueError, "not int8"),
        (X, {"dynamic_shapes": {"x": {0: "n"}}}, ValueError, "names 'x', but forward() is given input"),
        (X, {"dynamic_shapes": {"input": {2: "n"}}}, ValueError, "dimension 2 of input, which has 2"),
        (X, {"dynamic_shapes": "n"}, TypeError, "dynamic_shapes maps arguments"),
        (X, {"dynamic_shapes": []}, ValueError, "an entry for each of input"),
    ],
)
def test_bad_arguments(tmp_path, examples, options, error, words):
    assert words in refusal(nn.Linear(3, 3), examples, tmp_path, error, **options)


def test_a_folder_that_python_could_not_import(tmp_path):
    with pytest.raises(ValueError, match="cannot import 'my-model'"):
        fw.torch.export(nn.ReLU(), X, tmp_path / "my-model")


def test_a_url_is_not_taken_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="takes no URL"):
        fw.torch.export(nn.ReLU(), X, "s3://bucket/package")
    assert list(tmp_path.iterdir()) == []


def test_a_package_is_replaced_only_on_request_and_other_files_stay(tmp_path):
    folder = tmp_path / "shipped"
    folder.mkdir()
    (folder / "tokenizer.json").write_text("{}")
    fw.torch.export(nn.Linear(3, 3), X, folder)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert set(before) == {"__init__.py", "_runtime.py", "model.py", "tokenizer.json", "weights.bpk"}

    with pytest.raises(FileExistsError, match="overwrite=True"):
        fw.torch.export(nn.Linear(3, 5), X, folder)
    with pytest.raises(fw.ExportError):
        fw.torch.export(Lambda(lambda x: x + torch.compiler.is_exporting()), X, folder, overwrite=True)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before

    fw.torch.export(nn.Linear(3, 5), X, folder, overwrite=True)
    assert fw.load(folder / "weights.bpk")["weight"].shape == (5, 3)
    assert {file.name for file in folder.iterdir()} == set(before)
