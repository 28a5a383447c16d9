"""A package trains as its source does, and trades checkpoints with it."""

import sys

import pytest
import torch
from exporting import Lambda, assert_matches, assert_passes_ruff
from torch import nn

import fatwood as fw

EXAMPLES = [(torch.randn(2, 4),), (torch.randn(3, 4),)]


class Parts(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.GRU(4, 4)), nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.randn(4))
        self.register_buffer("rates", torch.randn(4), persistent=False)
        self.function = function

    def forward(self, x):
        return self.head(self.function(self, x)) * x * self.gain


def frozen_once(model, x):
    with torch.no_grad():
        target = model.body(x)[0]
    return target * model.body(x)[0]


def statistics(model, x):
    with torch.inference_mode():
        scale = (x * model.gain).abs().mean() + x.double().sum().float()
    return x / scale.clone()


def writes(model, x):
    y, kept = x * model.gain, torch.zeros(x.shape)
    kept[:, :2] = y[:, :2]
    with torch.no_grad():
        y += model.gain
        y[:, 0] = x[:, 1]
        doubled = kept * 2
    return y + doubled


def switches(model, x):
    before = torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    off = x.sin()
    with torch.enable_grad():
        on = x * model.gain
    torch.set_grad_enabled(before)
    return off * on + x.cos().detach_()


@pytest.mark.parametrize("function", [frozen_once, statistics, writes, switches])
def test_gradients_stop_where_the_model_stops_them(export, function):
    model = Parts(function)
    exported = export(model, EXAMPLES)
    found = []
    for module in (model, fw.torch.wrap(exported)):
        x = torch.linspace(-1, 2, 20).reshape(5, 4).requires_grad_()
        module(x).square().sum().backward()
        found.append({"x": x.grad} | {key: p.grad for key, p in module.named_parameters() if p.grad is not None})
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def rotary(model, x):
    with torch.no_grad():
        angles = (torch.arange(x.shape[0]) + 0)[:, None].float() * model.rates.to(x.device)
        return (angles.cos() * 1.0).to(x.dtype) + torch.ones_like(x)


def test_values_that_have_no_gradient_anyway_are_not_detached_or_copied(export):
    source = export(Parts(rotary), EXAMPLES).source
    assert [text for text in ("detach", "+ 0", "* 1.0") if text in source] == []


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


def test_a_custom_backward_is_reported_with_its_place(export):
    reverse = Reverse.apply
    with pytest.warns(UserWarning, match=r"backward of Reverse, which is called at .*test_fine_tuning.py:\d+"):
        exported = export(Parts(lambda model, x: reverse(x) + reverse(model.gain)), EXAMPLES)
    assert "detach" not in exported.source


def test_constants_are_in_no_checkpoint_and_outlast_new_weights(export, tmp_path):
    model = Parts(rotary)
    exported = export(model, EXAMPLES)
    assert_passes_ruff(exported.folder)
    package, wrapped = sys.modules[exported.folder.name], fw.torch.wrap(exported)
    with torch.no_grad():
        wrapped.gain.mul_(2)
    model.load_state_dict(wrapped.state_dict())
    fw.save(exported, exported.folder / "weights.bpk", overwrite=True)
    assert_matches(package.load(), model, torch.randn(5, 4))

    fw.torch.save_model(model, tmp_path / "torch.bpk")
    fresh = package.Parts()
    fresh.load(tmp_path / "torch.bpk")
    assert_matches(fresh, model, torch.randn(5, 4))
    assert package.load(dtype="float64").rates.dtype == fw.float64
    assert_matches(package.load(device={"": "cpu", "head": "cpu"}), model, torch.randn(5, 4))

    fw.torch.export(Lambda(torch.sin), EXAMPLES, exported.folder, overwrite=True)
    assert not (exported.folder / "_constants.py").exists()


def test_a_fatwood_model_needs_no_export(export):
    model = fw.nn.Linear(4, 4)
    for given in (model, fw.torch.wrap(model), nn.Sequential(fw.torch.wrap(model))):
        with pytest.raises(TypeError, match=r"needs no export.*packaging"):
            export(given, EXAMPLES)
