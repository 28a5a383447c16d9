"""Every public function and layer has its counterpart in torch, and gives fatwood's answer in a wrapped module.

Arguments are chosen by their names, so that a new function is tested without an entry here.
"""

import inspect
import itertools
import types

import pytest
import torch
from wrap_models import Calls

import fatwood as fw
from fatwood import nn

NO_TENSOR_WORK = {"from_numpy", "get_num_threads", "manual_seed", "set_num_threads"}
FUNCTIONS = {
    f"{module.__name__}.{name}": function
    for module in (fw, nn.functional)
    for name in module.__all__
    if isinstance(function := getattr(module, name), types.BuiltinFunctionType) and name not in NO_TENSOR_WORK
}
# Their values are random or undefined.
UNREPEATABLE = ("rand", "empty", "dropout", "multinomial", "bernoulli", "normal")


def floats(*shape):
    return torch.linspace(0.1, 0.9, torch.Size(shape).numel()).sin().flip(0).reshape(shape).contiguous()


def tensors():
    shapes = [(2, 2), (2,), (2, 2, 2), (2, 2, 2, 2), (2, 2, 2, 2, 2)]
    return [*(floats(*shape) for shape in shapes), torch.tensor([1, 0]), torch.tensor([[1, 0], [0, 1]])]


def candidates(name):
    indices = [torch.tensor([1, 0]), torch.tensor([[1, 0], [0, 1]])]
    choices = {
        "dim dim0 start start_dim source axis axis0": [0],
        "axis1 dim1 destination shifts": [1],
        "k length chunks sections num_groups num_samples repeats": [1],
        "s window_length end n high steps kernel_size output_size upscale_factor downscale_factor groups": [2],
        "size shape dims sizes normalized_shape": [(2,), (1, 0), (2, 2), (0,)],
        "pad stride": [(1, 1)],
        "value fill_value threshold lambd": [0.5, *tensors()],
        "index indices": [*indices, 0],
        "mask condition": [torch.tensor([True, False])],
        "tensors operands": [[floats(2, 2), floats(2, 2)], [floats(2), floats(2)]],
        "equation": ["ij,jk->ik"],
        "reduce": ["sum"],
    }
    return next((values for names, values in choices.items() if name in names.split()), tensors())


SEQUENCE, STATE, INDEX = floats(3, 2, 2), floats(1, 2, 2), torch.tensor([1, 0])


def recurrent(gates, state):
    return SEQUENCE, state, [floats(2 * gates, 2), floats(2 * gates, 2)], False, 1, 0.0, False, False, False


def cell(gates, state):
    return SEQUENCE[0], state, floats(2 * gates, 2), floats(2 * gates, 2)


EXAMPLES = {
    "affine_grid": (floats(1, 2, 3), (1, 1, 2, 2)),
    "arange": (3,),
    "broadcast_shapes": ((2, 1), (3,)),
    "broadcast_tensors": (floats(2, 1), floats(3)),
    "cross": (floats(3), floats(3).flip(0), 0),
    "index_add": (floats(2), 0, INDEX, floats(2)),
    "index_copy": (floats(2), 0, INDEX, floats(2)),
    "index_put": (floats(2), (INDEX,), floats(2)),
    "lerp": (floats(2), floats(2) * 2, 0.25),
    "masked_scatter": (floats(2), INDEX == 1, floats(2) * 2),
    "normal": (floats(2), 0.5),
    "promote_types": (fw.float16, fw.int8),
    "put": (floats(2), INDEX, floats(2)),
    "randint": (0, 5, (2,)),
    "randint_like": (floats(2), 5),
    "scatter": (floats(2), 0, INDEX, floats(2)),
    "split": (floats(3), 2),
    "split_with_sizes": (floats(3), [1, 2]),
    "stft": (floats(16), 4, 2, 4, floats(4), True, "reflect", False, True, True),
    "tensor_split": (floats(3), 2),
    "view_as_real": (torch.tensor([1 + 2j]),),
    **dict.fromkeys(("cumprod", "cumsum", "log_softmax", "softmax"), (floats(2, 2), 1)),
    "clamp": (floats(2, 2), 0.3, 0.5),
    "fold": (floats(1, 4, 4), 3, 2),
    "from_dlpack": (floats(2),),
    "gru": recurrent(3, STATE),
    "gru_cell": cell(3, STATE[0]),
    "interpolate": (floats(1, 1, 2, 2), (3, 3)),
    "lstm": recurrent(4, (STATE, STATE)),
    "lstm_cell": cell(4, (STATE[0], STATE[0])),
    "pixel_shuffle": (floats(4, 2, 2), 2),
    "rnn_relu": recurrent(1, STATE),
    "rnn_relu_cell": cell(1, STATE[0]),
    "rnn_tanh": recurrent(1, STATE),
    "rnn_tanh_cell": cell(1, STATE[0]),
}


def nested(convert, value):
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(nested(convert, item) for item in value)
    return convert(value) if isinstance(value, torch.Tensor | fw.Tensor) else value


def ours(value):
    return nested(fw.tensor, value)


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def accepted(call, attempts):
    """The first of the tuples of arguments that fatwood takes, or None."""
    for args in attempts:
        try:
            call(*ours(args))
        except (fw.Error, TypeError):
            continue
        return args
    return None


def arguments_for(function):
    if function.__name__ in EXAMPLES:
        return EXAMPLES[function.__name__]
    parameters = inspect.signature(function).parameters.values()
    required = [one.name for one in parameters if one.default is one.empty and one.kind <= one.VAR_POSITIONAL]
    return accepted(function, itertools.islice(itertools.product(*map(candidates, required)), 500))


def assert_same(result, expected, values=True):
    expected = nested(lambda tensor: tensor.detach().torch(), expected)
    for one, other in zip(leaves(result), leaves(expected), strict=True):
        if isinstance(other, fw.DType):
            assert fw.DType(one) is other
        elif values or not isinstance(other, torch.Tensor):
            torch.testing.assert_close(one, other, rtol=1e-3, atol=1e-4, equal_nan=True)
        else:
            assert (one.shape, one.dtype) == (other.shape, other.dtype)


@pytest.mark.filterwarnings("ignore:To copy construct from a tensor", "ignore:torch.meshgrid")
@pytest.mark.filterwarnings("ignore:dropout2d", "ignore:Default grid_sample and affine_grid")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_the_same_in_a_wrapped_module(name):
    function = FUNCTIONS[name]
    args = arguments_for(function)
    assert args is not None, "add arguments that it takes to EXAMPLES"
    signature = inspect.signature(function)
    later = list(signature.parameters.values())[len(args) :]
    defaults = itertools.takewhile(lambda one: one.kind is one.POSITIONAL_OR_KEYWORD and one.default is not ..., later)
    calls = [(args, {}), ((*args, *(one.default for one in defaults)), {})]
    if all(one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) for one in signature.parameters.values()):
        calls.append(((), signature.bind(*args).arguments))
    for args, kwargs in calls:
        wrapped = fw.torch.wrap(Calls(lambda self, args, kwargs: function(*args, **kwargs)))
        expected = function(*ours(args), **{key: ours(value) for key, value in kwargs.items()})
        result = wrapped(nested(torch.clone, args), kwargs)
        assert_same(result, expected, values=not any(part in name for part in UNREPEATABLE))


NOT_CALLED = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "RNNBase"}
LAYERS = [
    name
    for name in nn.__all__
    if isinstance(cls := getattr(nn, name), type) and issubclass(cls, nn.Module) and name not in NOT_CALLED
]
BUILDERS = {
    "Fold": lambda: nn.Fold((1, 2), 1),
    "KLDivLoss": lambda: nn.KLDivLoss(reduction="batchmean"),
    "PixelShuffle": lambda: nn.PixelShuffle(1),
    "Transformer": lambda: nn.Transformer(2, 1, 1, 1, 4),
    "TransformerDecoder": lambda: nn.TransformerDecoder(nn.TransformerDecoderLayer(2, 1, 4), 1),
    "TransformerEncoder": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 1, 4), 1),
    "Unflatten": lambda: nn.Unflatten(0, (1, 2)),
    "Upsample": lambda: nn.Upsample(3),
    "UpsamplingBilinear2d": lambda: nn.UpsamplingBilinear2d(3),
    "UpsamplingNearest2d": lambda: nn.UpsamplingNearest2d(3),
}


def required_by(function):
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.default is one.empty and one.kind is one.POSITIONAL_OR_KEYWORD]


@pytest.mark.filterwarnings("ignore:dropout2d")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_same_when_wrapped_and_its_parameters_get_gradients(name):
    cls = getattr(nn, name)
    sizes = [0 if key == "dim" else 1 if key == "padding" else 2 for key in required_by(cls.__init__)[1:]]
    layer = (BUILDERS[name]() if name in BUILDERS else cls(*sizes)).eval()
    args = accepted(layer, itertools.product(tensors(), repeat=len(required_by(layer.forward))))
    assert args is not None
    wrapped = fw.torch.wrap(layer)
    assert_same(wrapped(*args), layer(*ours(args)))
    outputs = leaves(wrapped.train()(*nested(lambda one: one.requires_grad_(one.is_floating_point()), args)))
    sum(output.sum() for output in outputs).backward()
    assert all(parameter.grad is not None for parameter in wrapped.parameters())
    assert wrapped.to("meta")(*nested(lambda one: one.to("meta"), args)) is not None


def test_a_memory_format_is_torchs_in_a_wrapped_module():
    wrapped = fw.torch.wrap(Calls(lambda self, x: x.contiguous(memory_format=fw.channels_last)))
    assert wrapped(floats(2, 3, 4, 5)).is_contiguous(memory_format=torch.channels_last)
