"""Operations that fatwood lacks are written in terms of those that it has."""

import pytest
import torch
import torch.nn.functional as F
from exporting import Lambda, assert_matches, assert_passes_ruff
from torch import nn

MATRIX = torch.linspace(-1, 1, 16).reshape(4, 4)


@torch.library.custom_op("export_tests::twice_shifted", mutates_args=())
def twice_shifted(x: torch.Tensor, shift: float) -> torch.Tensor:
    return x * 2 + shift


def swish(x):
    return x * torch.sigmoid(x)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clamp(-1, 1)


FAMILIES = {
    "elementwise": lambda x: (
        torch.special.entr(x.abs()), torch.special.ndtr(x), torch.heaviside(x, x), torch.logaddexp(x, 2 * x),
        torch.fmax(x, -x), torch.fmin(x, x.log()), torch.isclose(x, x.round()), x.clone().square_().frac_(), F.rrelu(x),
    ),
    "reductions": lambda x: (
        torch.nansum(x.log(), 1), torch.aminmax(x, dim=2), torch.renorm(x, 2, 0, 1.0), torch.trapezoid(x),
        torch.kthvalue(x, 2, 1), torch.dist(x, 2 * x),
    ),
    "products": lambda x: (
        torch.tensordot(x, MATRIX, ([1], [0])), torch.inner(x, x), torch.linalg.vecdot(x, x),
        torch.cross(x[:, :3], x[:, 1:], dim=1), F.bilinear(x[:, :, 0, 0], x[:, :, 0, 1], MATRIX.expand(3, 4, 4)),
    ),
    "shapes": lambda x: (
        torch.rot90(x, 1, (2, 3)), torch.diag_embed(x[:, :, 0]), torch.block_diag(x[0, 0], x[0, 1]),
        torch.hamming_window(x.shape[2]), torch.unravel_index(x.argmax(), x.shape),
    ),
    "layers": lambda x: (
        nn.LocalResponseNorm(2)(x), F.lp_pool2d(x.abs(), 2, 2), torch.mul(x, 2, out=torch.empty_like(x)),
        F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        torch.layer_norm(x, [x.size(-1)]), torch.embedding(MATRIX, x.argmax(1)),
        torch.batch_norm(x, None, None, MATRIX[0], MATRIX[3], False, 0.1, 1e-5, False),
    ),
    "wrappers": lambda x: (
        twice_shifted(x, 1.0), Clipped.apply(x), torch.ops.aten.gelu.default(x), x * torch.hamming_window(8).sum(),
        torch.cond(x.abs().sum() >= 0, torch.cos, torch.sin, (x,)), torch.distributions.Normal(x, 2.0).log_prob(x * 3),
    ),
}  # fmt: skip


@pytest.mark.parametrize("family", FAMILIES)
def test_rare_operations_work_at_other_sizes(export, family):
    model = Lambda(FAMILIES[family])
    exported = export(model, [(torch.randn(2, 4, 6, 8),), (torch.randn(3, 4, 10, 14),)])
    with torch.compiler.set_stance("force_eager"):
        assert_matches(exported, model, torch.randn(5, 4, 12, 4))
    assert_passes_ruff(exported.folder)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_function_is_traced_as_python(export):
    model = Lambda(torch.jit.script(swish))
    assert_matches(export(model, [(torch.randn(2),), (torch.randn(3),)]), swish, torch.randn(5))


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize(
    "wrapper", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm, nn.utils.spectral_norm]
)
def test_a_layer_whose_weight_is_computed(export, wrapper):
    model = nn.Sequential(wrapper(nn.Conv1d(2, 3, 3))).eval()
    assert_matches(export(model, [(torch.randn(1, 2, 5),), (torch.randn(2, 2, 7),)]), model, torch.randn(3, 2, 9))


def test_lengths_that_torch_would_not_pack_are_refused(export):
    model = Lambda(lambda lengths: nn.utils.rnn.pack_padded_sequence(MATRIX, lengths).data)
    exported = export(model, [(torch.tensor([4, 2, 2, 1]),)])
    assert_matches(exported, model, torch.tensor([3, 3, 2, 2]))
    for lengths in ([1, 2, 3, 4], [3, 2, 1, 0]):
        with pytest.raises(ValueError, match="leaves the path"):
            exported(lengths)


def test_packed_sequences(export):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(3, 4, batch_first=True, bidirectional=True)

        def forward(self, x, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            output, (hidden, _) = self.rnn(packed)
            return nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0], hidden

    model = Encoder()
    examples = [(torch.randn(2, 5, 3), torch.tensor([2, 5])), (torch.randn(3, 7, 3), torch.tensor([7, 1, 4]))]
    assert_matches(export(model, examples), model, torch.randn(4, 9, 3), torch.tensor([3, 9, 1, 6]))
