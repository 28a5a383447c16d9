"""What model files use of `torch.nn` besides layers. The comparisons with torch are in tests/interop/porting."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fatwood as fw
from fatwood import nn
from fatwood.nn import functional as F
from fatwood.nn import init
from fatwood.nn.utils import parametrizations, parametrize
from support import run_python


def test_nothing_of_this_is_imported_with_the_package():
    code = """
        import sys, fatwood as fw
        parts = "_layers", "_functions", "init", "utils", "modules"
        print([name for name in sys.modules if name.startswith(tuple(f"fatwood.nn.{part}" for part in parts))])
        print(all(hasattr(module, name) for module in (fw.nn, fw.nn.functional) for name in module.__all__))
    """
    assert run_python(code).splitlines() == ["[]", "True"]


def test_members_can_be_read_from_torchs_private_dicts_but_not_written():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2, bias=False)) + nn.Sequential(nn.ReLU())
    assert list(model._modules.values()) == list(nn.ModuleList(model[:1]) + model[1:])
    assert model[1]._parameters == {"weight": model[1].weight, "bias": None}
    assert list(model[0]._buffers) == ["running_mean", "running_var", "num_batches_tracked"]
    with pytest.raises(TypeError):
        model._modules["3"] = nn.ReLU()


def test_set_submodule_replaces_or_adds():
    model, new = nn.Sequential(nn.Sequential(nn.Linear(1, 1))), nn.ReLU()
    with pytest.raises(AttributeError, match="extra"):
        model.set_submodule("0.extra", new, strict=True)
    with pytest.raises(KeyError, match="already an attribute"):
        model.set_submodule("0.0.weight", new)
    model.set_submodule("0.0", new, strict=True)
    model.set_submodule("0.extra", new)
    assert list(model[0]) == [new, new]


def test_skip_init_builds_a_model_too_large_for_any_memory():
    def build():
        layer = nn.utils.weight_norm(nn.Linear(2**25, 2**25))
        init.kaiming_normal_(layer.weight_v)
        init.trunc_normal_(layer.weight_v)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(init.ones_, fw.zeros(1)).result().item() == 1
        return layer

    assert nn.utils.skip_init(build).weight_g.shape == (2**25, 1)
    with pytest.raises(ZeroDivisionError):
        nn.utils.skip_init(lambda: 1 / 0)
    assert init.ones_(fw.zeros(1)).item() == 1


def test_a_transformer_is_built_without_making_its_weights():
    assert nn.Transformer(2**24, 1, 2, 2, 2**24).encoder.layers[1].linear1.weight.nbytes == 2**50


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
def test_orthogonal_gives_orthogonal_rows_or_columns(shape):
    matrix = init.orthogonal_(fw.zeros(shape), 2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix)[1], 2, rtol=1e-5)


def test_sparse_zeroes_a_fraction_of_each_column():
    zeros = init.sparse_(fw.ones(10, 40), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 40
    assert zeros.any(1).all()


@pytest.mark.parametrize("normalize", [nn.utils.weight_norm, parametrizations.weight_norm])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_normalized_weight_follows_its_own_modules_state(normalize, duplicate):
    layer = normalize(nn.Linear(3, 2))
    twin, before = duplicate(layer), layer.weight
    _, magnitude, _ = twin.parameters()
    magnitude.mul_(2)
    np.testing.assert_allclose(twin.weight, 2 * before, rtol=1e-6)
    np.testing.assert_array_equal(layer.weight, before)
    assert isinstance(twin, nn.Linear)
    assert not isinstance(getattr(nn.Linear, "weight", None), property)
    with pytest.raises(AttributeError, match="computed from other tensors"):
        twin.weight = fw.Parameter(before)


class Twice(nn.Module):
    def forward(self, x):
        return 2 * x


class Invertible(Twice):
    def right_inverse(self, x):
        return x / 2


@pytest.mark.parametrize(("leave", "kept"), [(True, 2), (False, 0.5)])
def test_parametrizations_chain_and_come_off(leave, kept):
    layer = nn.LayerNorm(1)
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", Invertible())
    assert (layer.weight.item(), parametrize.is_parametrized(layer, "bias")) == (1, False)
    parametrize.register_parametrization(layer, "weight", Twice())
    assert (layer.weight.item(), list(layer.state_dict())) == (2, ["bias", "parametrizations.weight.original"])
    parametrize.remove_parametrizations(layer, "weight", leave)
    assert layer.weight is weight
    assert (weight.item(), type(layer), list(layer.children())) == (kept, nn.LayerNorm, [])


X, IDS = fw.zeros(2, 3), fw.tensor([0, 1])
MISTAKES = {
    "out of range for 3 classes": lambda: F.cross_entropy(X, fw.tensor([0, 3])),
    "the target -1 is out of range": lambda: F.nll_loss(X, fw.tensor([0, -1])),
    "int64 class indices": lambda: F.cross_entropy(X, IDS.float()),
    r"must have shape \[2\]": lambda: F.cross_entropy(X, IDS[:1]),
    "one value for each of 3": lambda: F.cross_entropy(X, IDS, fw.ones(1)),
    "must hold probabilities, not": lambda: F.cross_entropy(X, X.long()),
    "ignore_index needs": lambda: F.cross_entropy(X, X, ignore_index=0),
    "label_smoothing": lambda: F.cross_entropy(X, IDS, label_smoothing=2),
    "reduction is one of": lambda: nn.MSELoss(reduction="batchmean"),
    "from 0 to 1": lambda: F.binary_cross_entropy(X + 2, X),
    "the input's shape": lambda: F.binary_cross_entropy_with_logits(X, X[0]),
    "at least 2 dimensions": lambda: init.xavier_uniform_(fw.zeros(3)),
    "fan_in": lambda: init.kaiming_normal_(X, mode="both"),
    "nonlinearity is": lambda: init.calculate_gain("gelu"),
    "std must be positive": lambda: init.trunc_normal_(X, std=0),
    "activation is": lambda: nn.TransformerEncoderLayer(2, 1, activation="tanh"),
    "already computed": lambda: nn.utils.weight_norm(nn.utils.weight_norm(nn.Linear(1, 1))),
    "has no weight_norm": lambda: nn.utils.remove_weight_norm(nn.Linear(1, 1)),
    "unsafe=True": lambda: parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Flatten(0)),
    "no parameter or buffer": lambda: parametrize.register_parametrization(nn.ReLU(), "weight", Twice()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(fw.Error, match=message):
        MISTAKES[message]()


def test_a_regression_target_that_broadcasts_warns():
    with pytest.warns(UserWarning, match="broadcast"):
        assert F.mse_loss(fw.ones(2, 1), fw.zeros(2)).item() == 1
