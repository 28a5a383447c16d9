"""`nn.fused` and `nn.quantize_activations`. The kernels behind them have tests of their own."""

import pytest

import fatwood as fw
from fatwood import nn
from fatwood.nn import functional as F
from support.arrays import assert_close, values


def one_by_one(x, *steps):
    for step in steps:
        x = x + step if isinstance(step, fw.Tensor) else step(x)
    return x


class Doubled(nn.ReLU):
    def forward(self, x):
        return 2 * super().forward(x)


def norm(training=False, **options):
    layer = nn.BatchNorm2d(4, **options).train(training)
    if layer.running_mean is not None:
        layer.running_mean.fill_(0.3)
    return layer


def patched(layer):
    layer.forward = fw.sin
    return layer


def hooked(layer):
    layer.register_forward_hook(lambda module, args, output: output - 1)
    return layer


STEPS = {
    "a subclass": lambda: [Doubled()],
    "a norm in training": lambda: [norm(training=True), nn.ReLU()],
    "a norm without statistics": lambda: [norm(track_running_stats=False)],
    "a norm without weights": lambda: [norm(affine=False), F.relu],
    "a norm after the activation": lambda: [nn.ReLU(), norm()],
    "a norm after the addition": lambda: [fw.ones(2, 4, 5, 5), norm()],
    "two activations": lambda: [nn.SiLU(), nn.Identity(), nn.Dropout().eval(), nn.GELU()],
    "an addition after the activation": lambda: [F.relu, -fw.ones(2, 4, 5, 5), fw.ones(2, 4, 5, 5)],
    "an addition that broadcasts": lambda: [norm(), fw.arange(15.0).reshape(3, 1, 1, 1, 5), F.relu],
    "an addition that promotes": lambda: [fw.ones(2, 4, 5, 5, dtype=fw.float64), F.relu],
    "a strided addition": lambda: [fw.arange(200.0).reshape(2, 4, 5, 5).mT, F.relu],
    "a replaced forward": lambda: [patched(norm()), patched(nn.ReLU())],
    "hooks": lambda: [hooked(nn.Identity()), hooked(norm()), hooked(nn.ReLU())],
    "dropout in training": lambda: [nn.Dropout(1.0), nn.Sigmoid()],
}


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("change", [lambda layer: layer, hooked])
def test_any_steps_do_what_they_do_one_by_one(steps, dtype, change):
    x, steps = fw.tensor(values((2, 3, 5, 5), dtype)), [change(nn.Conv2d(3, 4, 3, padding=1)), *STEPS[steps]()]
    assert_close(nn.fused(x, *steps), one_by_one(x, *steps).numpy())


def test_a_sequential_keeps_the_padding_mode_and_the_errors_of_its_layers():
    x, steps = fw.tensor(values((2, 3, 5, 4))), [nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), norm()]
    assert_close(nn.Sequential(*steps)(x), one_by_one(x, *steps).numpy())
    with pytest.raises(ValueError, match="BatchNorm2d takes 4 dimensions"):
        nn.Sequential(nn.Conv2d(3, 4, 2), norm())(x[0])
    with pytest.raises(ValueError, match=r"running_mean must have shape \[5\], not \[4\]"):
        nn.Sequential(nn.Conv2d(3, 5, 2), norm())(x)


def test_activations_are_quantized_only_on_request_and_no_file_records_that(path):
    layer, x = nn.Linear(64, 8), fw.tensor(values((9, 64)))
    fw.save({"weight": layer.weight.quantize(8, block=32), "bias": layer.bias}, path)
    layer.load(path)
    exact = layer(x)
    assert_close(exact, F.linear(x, layer.weight.dequantize(), layer.bias).numpy())

    nn.quantize_activations(layer)
    assert 1e-4 < (layer(x) - exact).abs().max() < 0.03
    nn.quantize_activations(layer, False)
    assert fw.equal(layer(x), exact)

    nn.quantize_activations(layer)
    layer.save(path, overwrite=True)
    layer.load(path)
    assert fw.equal(layer(x), exact)


@pytest.mark.parametrize("step", [nn.ReLU, None, "relu"])
def test_what_is_no_step_is_refused(step):
    with pytest.raises(TypeError, match="a step is a module, a function or a tensor"):
        nn.fused(fw.ones(2), nn.Linear(2, 2), step)


def test_quantizing_activations_says_when_it_does_nothing():
    with pytest.warns(UserWarning, match="no weight is quantized"):
        nn.quantize_activations(nn.Linear(64, 8))
    with pytest.raises(TypeError, match="takes a fatwood module"):
        nn.quantize_activations(fw.ones(64, 8).quantize())
