"""Initializers and weight normalization, beside torch's."""

import inspect

import numpy as np
import pytest
import torch

import fatwood as fw
from fatwood import nn
from support.arrays import assert_close, values


@pytest.mark.parametrize("name", nn.init.__all__)
def test_an_initializer_takes_torchs_arguments(name):
    ours, theirs = (inspect.signature(getattr(module.init, name)).parameters for module in (nn, torch.nn))
    assert [(key, one.default) for key, one in ours.items()] == [(key, one.default) for key, one in theirs.items()]


def test_gains_are_torchs():
    for name in "linear conv1d conv_transpose3d sigmoid tanh relu leaky_relu selu".split():
        for slope in (None, 0, 0.3):
            assert nn.init.calculate_gain(name, slope) == pytest.approx(torch.nn.init.calculate_gain(name, slope))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1, 3)),
        ("normal_", (2, 0.5)),
        ("trunc_normal_", (0, 0.02)),
        ("trunc_normal_", (1, 2, 0.5, 4)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
        ("orthogonal_", (3,)),
    ],
)
def test_a_random_initializer_draws_as_torchs_does(name, args):
    fw.manual_seed(0)
    torch.manual_seed(0)
    weight = fw.Parameter(fw.zeros(200, 40, 3))
    memory = weight.numpy()
    assert getattr(nn.init, name)(weight, *args) is weight
    expected = getattr(torch.nn.init, name)(torch.zeros(200, 40, 3), *args)
    found, wanted = (np.quantile(one, [0.02, 0.2, 0.5, 0.8, 0.98]) for one in (memory, expected.numpy()))
    np.testing.assert_allclose(found, wanted, atol=0.02 * np.ptp(wanted))


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        *[("constant_", (2, 3), (1.5,)), ("ones_", (), ()), ("zeros_", (2,), ()), ("kaiming_normal_", (0, 3), ())],
        *[("eye_", (2, 4), ()), ("eye_", (4, 2), ()), ("orthogonal_", (0, 2), ())],
        *[("dirac_", (4, 3, 3), ()), ("dirac_", (6, 2, 3, 2), (2,)), ("dirac_", (4, 3, 1, 3, 5), (2,))],
    ],
)
@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_fixed_initializer_matches_torch(name, shape, args):
    start = values(shape)
    expected = getattr(torch.nn.init, name)(torch.tensor(start), *args)
    assert_close(getattr(nn.init, name)(fw.tensor(start), *args), expected)


@pytest.mark.parametrize("dim", [0, 1, 2, -1, None])
@pytest.mark.parametrize("is_legacy", [True, False])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm_has_torchs_state_and_results(is_legacy, dim):
    def build(nn):
        plain = nn.Conv1d(3, 4, 2).double()
        plain.load_state_dict({"weight": torch.tensor(values((4, 3, 2))), "bias": torch.ones(4)})
        return (nn.utils if is_legacy else nn.utils.parametrizations).weight_norm(plain, dim=dim)

    ours, theirs, x = build(nn), build(torch.nn), values((2, 3, 5), "float64")
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for seed, (name, tensor) in enumerate(theirs.state_dict().items()):
        assert_close(ours.state_dict()[name], tensor)
        tensor.copy_(torch.tensor(values(tensor.shape, seed=seed + 1)))
    ours.load_state_dict(theirs.state_dict())
    expected = theirs(torch.tensor(x)).detach()
    assert_close(ours(x), expected, slack=100)
    if is_legacy:
        nn.utils.remove_weight_norm(ours)
    else:
        nn.utils.parametrize.remove_parametrizations(ours, "weight")
    assert (type(ours), list(ours.state_dict())) == (nn.Conv1d, ["bias", "weight"])
    assert_close(ours(x), expected, slack=100)


RESETTABLE = {
    "Linear": (50, 2000),
    "Embedding": (90, 90, 0),
    "Conv2d": (6, 2000, 3, 1, 0, 1, 2),
    "ConvTranspose1d": (4, 2000, 3),
    "LayerNorm": (3,),
    "RMSNorm": (3,),
    "BatchNorm2d": (3,),
    "InstanceNorm1d": (3,),
    "PReLU": (2, 0.1),
    "GRU": (3, 200),
    "LSTMCell": (3, 200),
    "MultiheadAttention": (400, 2, 0, True, True),
}


@pytest.mark.parametrize("name", RESETTABLE)
def test_reset_parameters_draws_as_torchs_does(name):
    states = []
    for library in (fw, torch):
        library.manual_seed(0)
        layer = getattr(library.nn, name)(*RESETTABLE[name])
        states.append({key: tensor.fill_(7).numpy() for key, tensor in layer.state_dict().items()})
        layer._reset_parameters() if name == "MultiheadAttention" else layer.reset_parameters()
    for key, expected in states[1].items():
        found, wanted = (np.quantile(one, [0.1, 0.3, 0.7, 0.9]) for one in (states[0][key], expected))
        np.testing.assert_allclose(found, wanted, atol=0.15 * np.ptp(wanted), err_msg=key)
        assert states[0][key].flat[0] == 0 or expected.flat[0] != 0


@pytest.mark.parametrize("name", ["Conv1d", "ConvTranspose1d"])
def test_spectral_norm_follows_torch_in_both_modes_and_when_wrapped(name):
    ours, theirs = (one.utils.spectral_norm(getattr(one, name)(3, 4, 2), "weight", 2) for one in (nn, torch.nn))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    x = torch.tensor(values((2, 3, 5)))
    for mode in (False, True, False):
        assert_close(ours.train(mode)(x.numpy()), theirs.train(mode)(x).detach(), slack=10)
    wrapped = fw.torch.wrap(ours)
    for layer in (wrapped.train(), theirs.train()):
        (layer(x) * layer(-x)).sum().backward()
    torch.testing.assert_close(wrapped.weight_orig.grad, theirs.weight_orig.grad, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_fused_convolution_gives_what_the_pair_gives(transpose, has_bias):
    conv = (nn.ConvTranspose2d if transpose else nn.Conv2d)(3, 4, 2, bias=has_bias)
    pair, x = nn.Sequential(conv, nn.BatchNorm2d(4, affine=has_bias)), values((2, 3, 5, 5))
    for parameter in pair.parameters():
        nn.init.normal_(parameter)
    pair(x)
    with pytest.raises(ValueError, match="eval mode"):
        nn.utils.fusion.fuse_conv_bn_eval(*pair, transpose)
    assert_close(nn.utils.fusion.fuse_conv_bn_eval(*pair.eval(), transpose)(x), pair(x), slack=10)
