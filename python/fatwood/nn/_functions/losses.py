"""Losses. Each takes torch's `reduction`, and the older `size_average` and `reduce` in their places."""

from __future__ import annotations

from fatwood._errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from fatwood._native.ops import where
from fatwood._store import warn_caller
from fatwood.nn._functions._composite import composite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fatwood._native import Tensor


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str, *also: str) -> str:
    """The reduction that the three arguments ask for. The older two win if either is given."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is not None and not reduce else "mean" if size_average in (None, True) else "sum"
    if reduction not in (choices := ("none", "mean", "sum", *also)):
        raise InvalidValueError(f"reduction is one of {', '.join(choices)}, not {reduction!r}")
    return reduction


def _reduced(losses: Tensor, size_average: bool | None, reduce: bool | None, reduction: str) -> Tensor:
    reduction = reduction_of(size_average, reduce, reduction)
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * weight.expand_as(losses)


def _same_shape(name: str, input: Tensor, other: Tensor) -> None:
    if other.shape != input.shape:
        raise InvalidValueError(f"{name} must have the input's shape {list(input.shape)}, not {list(other.shape)}")


def _error(input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """`input - target`, with a warning if that broadcasts: `[n, 1]` against `[n]` is a common mistake."""
    if weight is not None:
        _same_shape("weight", input, weight)
    error = input - target
    if not error.is_floating_point():
        raise InvalidTypeError(f"a loss takes floating-point values, not {error.dtype}")
    if input.shape != target.shape:
        warn_caller(f"the input has shape {list(input.shape)} and the target {list(target.shape)}, so they broadcast")
    return error


def _averaged_by_weight(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is not None and reduction == "mean":
        return (losses * weight).sum() / weight.sum()
    return _reduced(_weighted(losses, weight), None, None, reduction)


@composite
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _averaged_by_weight(_error(input, target, weight).abs(), weight, reduction)


@composite
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _averaged_by_weight(_error(input, target, weight).square(), weight, reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    size = error.abs()
    return where(size < delta, 0.5 * size.square(), delta * (size - 0.5 * delta))


@composite
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to an error of `delta`, and linear beyond."""
    if not delta > 0:
        raise InvalidValueError(f"delta must be positive, not {delta}")
    return _reduced(_weighted(_huber(_error(input, target, weight), delta), weight), None, None, reduction)


@composite
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, rounded off to a parabola within `beta` of zero."""
    if not beta >= 0:
        raise InvalidValueError(f"beta cannot be negative, as {beta} is")
    error = _error(input, target)
    return _reduced(_huber(error, beta) / beta if beta else error.abs(), size_average, reduce, reduction)


@composite
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of probabilities. Each logarithm counts as at least -100, so the loss is finite."""
    _same_shape("the target", input, target)
    for name, values in (("input", input), ("target", target)):
        if not ((values >= 0) & (values <= 1)).all():
            raise InvalidValueError(f"the {name} must hold probabilities, from 0 to 1")
    losses = (target - 1) * (-input).log1p().clamp(min=-100) - target * input.log().clamp(min=-100)
    return _reduced(_weighted(losses, weight), size_average, reduce, reduction)


@composite
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, without overflow. `pos_weight` scales the positives' part."""
    _same_shape("the target", input, target)
    tail = (-input.abs()).exp().log1p()
    positives = _weighted(target * ((-input).clamp(min=0) + tail), pos_weight)
    losses = positives + (1 - target) * (input.clamp(min=0) + tail)
    return _reduced(_weighted(losses, weight), size_average, reduce, reduction)


@composite
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence, from log-probabilities in `input`. "batchmean" averages it over samples."""
    reduction = reduction_of(size_average, reduce, reduction, "batchmean")
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = (target * target.log()).masked_fill(target == 0, 0) - target * input
    if reduction == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    return _reduced(losses, None, None, reduction)


def _classes_last(input: Tensor, weight: Tensor | None) -> Tensor:
    """A view of `[classes]` or `[batch, classes, ...]` with the classes last, where `weight` broadcasts."""
    if input.ndim == 0 or not input.is_floating_point():
        raise InvalidValueError(f"the input must hold floats for each class, not {input.dtype} {list(input.shape)}")
    scores = input if input.ndim == 1 else input.permute(0, *range(2, input.ndim), 1)
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise InvalidValueError(f"weight needs one value for each of {scores.shape[-1]} classes, not {weight.shape}")
    return scores


def _by_index(
    logs: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    """The negative log-likelihood of the classes in `target`. `logs` has the classes last."""
    classes = logs.shape[-1]
    if target.dtype not in ("int64", "uint8"):
        raise InvalidTypeError(f"the target must hold int64 class indices, not {target.dtype}")
    if logs.ndim == 1 and target.shape == (1,):
        target = target[0]
    if target.shape != logs.shape[:-1]:
        raise InvalidValueError(f"the target must have shape {list(logs.shape[:-1])}, not {list(target.shape)}")
    ignored = target.long() == ignore_index
    index = target.long().masked_fill(ignored, 0)
    if (outside := (index < 0) | (index >= classes)).any():
        wrong = index.flatten()[outside.flatten().long().argmax()].item()
        raise InvalidIndexError(f"the target {wrong} is out of range for {classes} classes")
    losses, counts = -logs.gather(-1, index.unsqueeze(-1)).squeeze(-1), ~ignored
    if weight is not None:
        counts = weight.index_select(0, index.flatten()).reshape(index.shape).masked_fill(ignored, 0)
        losses = losses * counts
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * _weighted(logs, weight).mean(-1)
    losses = losses.masked_fill(ignored, 0)
    return losses.sum() / counts.sum() if reduction == "mean" else _reduced(losses, None, None, reduction)


@composite
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability in `[batch, classes, ...]` of each class in `target`."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _by_index(_classes_last(input, weight), target, weight, ignore_index, reduction, 0.0)


@composite
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits in `[batch, classes, ...]`. `target` holds class indices, or probabilities."""
    reduction = reduction_of(size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise InvalidValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    logs = _classes_last(input, weight).log_softmax(-1)
    if target.shape != input.shape:
        return _by_index(logs, target, weight, ignore_index, reduction, label_smoothing)
    if not target.is_floating_point():
        raise InvalidTypeError(f"a target of the input's shape must hold probabilities, not {target.dtype}")
    if ignore_index >= 0:
        raise InvalidValueError("ignore_index needs a target of class indices, not of probabilities")
    wanted = _classes_last(target, None)
    if label_smoothing:
        wanted = wanted * (1 - label_smoothing) + label_smoothing / logs.shape[-1]
    return _reduced(-_weighted(logs * wanted, weight).sum(-1), None, None, reduction)
