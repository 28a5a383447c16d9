"""Recurrent layers over whole sequences."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import Parameter, initial, zeros
from fatwood._native.ops import gru, lstm, rnn_relu, rnn_tanh
from fatwood.nn._layer import Layer, init_bound, redraw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike

# For each mode, the function and the number of gates.
_MODES: dict[str, tuple[Callable[..., tuple[Tensor, ...]], int]] = {
    "LSTM": (lstm, 4),
    "GRU": (gru, 3),
    "RNN_TANH": (rnn_tanh, 1),
    "RNN_RELU": (rnn_relu, 1),
}


def check_nonlinearity(name: str) -> str:
    if name not in ("tanh", "relu"):
        raise InvalidValueError(f'nonlinearity is "tanh" or "relu", not {name!r}')
    return name


class RNNBase(Layer):
    """The base class of `LSTM`, `GRU` and `RNN`.

    The input is `[length, batch, input_size]`, or with `batch_first` the first two swapped. It may also lack the
    batch, or be a `PackedSequence`. A state is `[num_layers * directions, batch, features]`, and zero by default.
    """

    _repr_fields = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional")

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if mode not in _MODES:
            raise InvalidValueError(f"mode is one of {', '.join(_MODES)}, not {mode!r}")
        if hidden_size < 1 or num_layers < 1:
            raise InvalidValueError(f"hidden_size and num_layers must be positive, not {hidden_size} and {num_layers}")
        if not 0 <= dropout <= 1:
            raise InvalidValueError(f"the probability of dropping an element must be from 0 to 1, not {dropout}")
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise InvalidValueError(f"proj_size must be 0, or for an LSTM less than hidden_size, not {proj_size}")
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size

        rows, outputs, bound = _MODES[mode][1] * hidden_size, proj_size or hidden_size, init_bound(hidden_size)
        directions = ("", "_reverse") if bidirectional else ("",)
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, outputs * len(directions) if layer else input_size),
                "weight_hh": (rows, outputs),
                **({"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}),
                **({"weight_hr": (proj_size, hidden_size)} if proj_size else {}),
            }
            for direction in directions:
                self._all_weights.append(names := [f"{stem}_l{layer}{direction}" for stem in shapes])
                for name, shape in zip(names, shapes.values(), strict=True):
                    self.register_parameter(name, Parameter(initial(shape, device, dtype, bound=bound)))

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        redraw(self.hidden_size, *self.parameters(recurse=False))

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer in each direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing, since the weights may lie anywhere."""

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", proj_size={self.proj_size}" if self.proj_size else "")

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at each step, and the final state. That of an LSTM is a pair, `(h, c)`."""
        states = None if hx is None else tuple(hx) if self.mode == "LSTM" else (hx,)
        output, *finals = self._packed(input, states) if isinstance(input, tuple) else self._padded(input, states)
        return output, tuple(finals) if self.mode == "LSTM" else finals[0]

    def _padded(self, input: Tensor, states: tuple[Tensor, ...] | None) -> tuple[Tensor, ...]:
        if input.ndim not in (2, 3):
            raise InvalidValueError(f"{type(self).__name__} takes 2 or 3 dimensions, not shape {list(input.shape)}")
        if input.ndim == 3:
            states = states or self._zero_states(input, input.shape[0 if self.batch_first else 1])
            return self._call((input,), states, self.batch_first)
        if states and any(state.ndim != 2 for state in states):
            raise InvalidValueError("for an input without a batch, a state must have 2 dimensions")
        states = tuple(state[:, None] for state in states) if states else self._zero_states(input, 1)
        return tuple(result[:, 0] for result in self._call((input[:, None],), states, False))

    def _packed(self, input: Any, states: tuple[Tensor, ...] | None) -> tuple[Any, ...]:
        data, batch_sizes, order, inverse = input
        batch = int(batch_sizes[0])
        if states is None:
            states = self._zero_states(data, batch)
        elif order is not None:
            if any(state.ndim != 3 or state.shape[1] != batch for state in states):
                raise InvalidValueError(f"a state must have 3 dimensions, of which the second is the batch of {batch}")
            states = tuple(state[:, order] for state in states)
        output, *finals = self._call((data, batch_sizes), states)
        return input._replace(data=output), *(state if inverse is None else state[:, inverse] for state in finals)

    def _zero_states(self, input: Tensor, batch: int) -> tuple[Tensor, ...]:
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: 2 if self.mode == "LSTM" else 1]
        layers = len(self._all_weights)
        return tuple(zeros(layers, batch, size, dtype=input.dtype, device=input.device) for size in sizes)

    def _call(self, inputs: tuple[Tensor, ...], states: tuple[Tensor, ...], *batch_first: bool) -> tuple[Tensor, ...]:
        weights = [getattr(self, name) for names in self._all_weights for name in names]
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional, *batch_first
        return _MODES[self.mode][0](*inputs, states if self.mode == "LSTM" else states[0], weights, *options)


class LSTM(RNNBase):
    """Layers of long short-term memory. With `proj_size`, each hidden state is projected to that size."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("LSTM", input_size, hidden_size, *options, device, dtype)


class GRU(RNNBase):
    """Layers of gated recurrent units."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("GRU", input_size, hidden_size, *options, 0, device, dtype)


class RNN(RNNBase):
    """Plain recurrent layers, whose `nonlinearity` is "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.nonlinearity = check_nonlinearity(nonlinearity)
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, *options, 0, device, dtype)
