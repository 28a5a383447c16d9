"""Recurrent layers for one step."""

from __future__ import annotations

from fatwood._errors import InvalidValueError
from fatwood._native import Parameter, initial, zeros
from fatwood._native.ops import gru_cell, lstm_cell, rnn_relu_cell, rnn_tanh_cell
from fatwood.nn._layer import Layer, init_bound, redraw
from fatwood.nn._layers.recurrent import check_nonlinearity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import ClassVar

    from fatwood._native import Tensor
    from fatwood._typing import DeviceLike, DTypeLike


class _Cell(Layer):
    _repr_fields: ClassVar[tuple[str, ...]] = ("input_size", "hidden_size", "bias")
    _gates: ClassVar[int]
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows, bound = self._gates * hidden_size, init_bound(hidden_size)
        self.weight_ih = Parameter(initial((rows, input_size), device, dtype, bound=bound))
        self.weight_hh = Parameter(initial((rows, hidden_size), device, dtype, bound=bound))
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, Parameter(initial(rows, device, dtype, bound=bound)) if bias else None)

    def reset_parameters(self) -> None:
        """Sets the state to new initial values, in place."""
        redraw(self.hidden_size, *self._weights())

    def _weights(self) -> tuple[Parameter, Parameter, Parameter | None, Parameter | None]:
        return self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh

    def _batched(self, input: Tensor, *states: Tensor | None) -> list[Tensor]:
        """The input and the states, each with a batch. A missing state is zero."""
        if input.ndim not in (1, 2):
            raise InvalidValueError(f"{type(self).__name__} takes 1 or 2 dimensions, not shape {list(input.shape)}")
        shape = (*input.shape[:-1], self.hidden_size)
        given = [zeros(shape, dtype=input.dtype, device=input.device) if one is None else one for one in states]
        return [one if input.ndim == 2 else one[None] for one in (input, *given)]


class LSTMCell(_Cell):
    """One step of an `LSTM`, on `[batch, input_size]`. The batch may be absent."""

    _gates = 4

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        batch, *states = self._batched(input, *((None, None) if hx is None else hx))
        hidden, cell = lstm_cell(batch, states, *self._weights())
        return (hidden, cell) if input.ndim == 2 else (hidden[0], cell[0])


class GRUCell(_Cell):
    """One step of a `GRU`, on `[batch, input_size]`. The batch may be absent."""

    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        batch, state = self._batched(input, hx)
        hidden = gru_cell(batch, state, *self._weights())
        return hidden if input.ndim == 2 else hidden[0]


class RNNCell(_Cell):
    """One step of an `RNN`, on `[batch, input_size]`. The batch may be absent."""

    _repr_fields = (*_Cell._repr_fields, "nonlinearity")
    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.nonlinearity = check_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        batch, state = self._batched(input, hx)
        hidden = (rnn_tanh_cell if self.nonlinearity == "tanh" else rnn_relu_cell)(batch, state, *self._weights())
        return hidden if input.ndim == 2 else hidden[0]
