"""What tracing assumed is checked: a call is answered as torch would answer it, or refused."""

import math
import threading

import numpy as np
import pytest
import torch
from exporting import Lambda, arrays, assert_matches, assert_passes_ruff
from torch import nn

import fatwood as fw

REFUSED = "export the model again with an example"


def rows(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def test_dimensions_that_differ_vary_and_the_others_are_checked(export):
    model = nn.Linear(4, 2)
    exported = export(model, rows((2, 3, 4), (5, 3, 4)))
    assert_matches(exported, model, torch.randn(9, 3, 4))
    with pytest.raises(
        ValueError, match=r"input must be float32 of shape \[any, 3, 4\], not float32 of shape \[2, 7, 4\]"
    ):
        exported(fw.zeros(2, 7, 4))
    with pytest.raises(ValueError, match="not float64"):
        exported(np.zeros((2, 3, 4)))
    with pytest.raises(ValueError, match="not NoneType"):
        exported(None)


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": {0: "batch", -1: "width"}},
        {"x": {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim.AUTO}},
        ((torch.export.Dim.DYNAMIC, torch.export.Dim("width")),),
        {"forward": {"x": ["batch", "width"]}},
    ],
)
def test_dynamic_shapes_make_dimensions_of_one_example_vary(export, shapes):
    model = Lambda(lambda x: x.cumsum(1) / x.shape[1])
    assert_matches(export(model, rows((2, 3)), dynamic_shapes=shapes), model, torch.randn(7, 11))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x / math.sqrt(x.size(1)),
        lambda x: x / np.sqrt(x.shape[1]),
        lambda x: x * float(x.shape[1]) ** -0.5,
        lambda x: x[:, : int(x.shape[1] * 0.7)],
        lambda x: x[:, : max(2, x.shape[1] // 3)],
        lambda x: x[:, : min(x.shape)],
        lambda x: x[:, : math.ceil(x.shape[1] / 2)],
        lambda x: x[:, : -x.shape[1] % 3 + 1],
        lambda x: x + torch.tensor([x.numel()]),
        lambda x: x / x.abs().max().item(),
        lambda x: x[:, : int((x[0] > -9).sum()) - 1],
        lambda x: x[x > 0].reshape(-1, 1) * (x > 0).nonzero().shape[0],
        lambda x: torch.autograd.Variable(x * 2) + 1,
        lambda x: x / x.nbytes,
        lambda x: x * math.isfinite(x.sum().item()),
    ],
)
def test_arithmetic_on_sizes_and_values_stays_arithmetic(export, function):
    model = Lambda(function)
    exported = export(model, rows((2, 6), (3, 9)))
    for shape in [(1, 4), (17, 40), (30, 5)]:
        assert_matches(exported, model, torch.randn(shape))


def by_size(x):
    if x.shape[0] > 100:
        return x * 2
    return x + 1


def test_an_untraced_branch_on_a_size_is_refused_with_its_place(export):
    exported = export(Lambda(by_size), rows(2, 3))
    assert_matches(exported, by_size, torch.randn(100))
    line = by_size.__code__.co_firstlineno + 1
    with pytest.raises(ValueError, match=rf"test_guards.py:{line}, which needs x.shape\[0\] <= 100; {REFUSED}"):
        exported(fw.zeros(101))


def test_branches_that_the_examples_take_are_all_kept(export):
    exported = export(Lambda(by_size), rows(2, 200))
    assert_matches(exported, by_size, torch.randn(100))
    assert_matches(exported, by_size, torch.randn(101))


def test_branches_on_odd_sizes_and_on_one_are_found_without_examples(export):
    model = Lambda(lambda x: x * 3 if len(x) == 1 else x[1:] if len(x) % 2 else -x)
    exported = export(model, rows(8, 16))
    for size in (1, 5, 6):
        assert_matches(exported, model, torch.randn(size))
    assert_passes_ruff(exported.folder)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 0 else x - 1,
        lambda x: x + 1 if x.sum().item() > 0 else x - 1,
        lambda x: x + 1 if x.tolist()[0] > 0 else x - 1,
        lambda x: x + 1 if torch.equal(x, x.abs()) else x - 1,
        lambda x: x + 1 if (x > 0).all() else x - 1,
    ],
)
def test_a_branch_on_values_is_refused_until_an_example_takes_it(export, function):
    with pytest.raises(ValueError, match=REFUSED):
        export(Lambda(function), [(torch.ones(3),)])(-fw.ones(3))
    exported = export(Lambda(function), [(torch.ones(3),), (-torch.ones(3),)])
    for x in (torch.rand(3), -torch.rand(3)):
        assert_matches(exported, function, x)


def test_a_nan_takes_torchs_branch(export):
    model = Lambda(lambda x: torch.zeros(1) if x.sum().item() < 0 else torch.ones(1))
    assert_matches(export(model, [(torch.ones(1),), (-torch.ones(1),)]), model, torch.tensor([math.nan]))


def test_a_squeeze_that_would_change_the_rank_is_followed(export):
    def function(x):
        y = x.squeeze()
        return y.sum(y.ndim - 1)

    exported = export(Lambda(function), rows((2, 4), (3, 4)))
    assert_matches(exported, function, torch.randn(1, 4))


def test_a_split_into_another_number_of_parts_is_refused(export):
    model = Lambda(lambda x: torch.cat([part.flip(0) for part in x.split(50)]))
    exported = export(model, rows(4, 6))
    assert_matches(exported, model, torch.randn(50))
    with pytest.raises(ValueError, match=REFUSED):
        exported(fw.zeros(51))


def test_a_loop_over_a_size_works_at_that_size_and_cannot_vary(export):
    def running(x):
        total = x[:, 0]
        for step in range(1, x.shape[1]):
            total = total * 0.5 + x[:, step]
        return total

    exported = export(Lambda(running), rows((2, 9), (3, 9)))
    assert_matches(exported, running, torch.randn(5, 9))
    assert "for i in range(1, 9):" in exported.source
    with pytest.raises(fw.ExportError, match=r"dimension 1 of x cannot vary in forward\(\): test_guards.py:\d+"):
        export(Lambda(running), rows((2, 5), (2, 9)))


def catching(function, error):
    def run(x):
        try:
            return function(x)
        except error:
            return x

    return run


class Scaled(nn.Module):
    def forward(self, x):
        self.is_long = len(x) > 50
        return x * self.scale if self.is_long else -x


class Twice(nn.Module):
    """Its child's two calls take different branches, and tell of their settings only through attributes."""

    def __init__(self, scales):
        super().__init__()
        self.child, self.scales = Scaled(), scales

    def forward(self, x):
        self.child.scale = self.scales[0]
        first = self.child(torch.ones(60))
        self.child.scale = self.scales[1]
        return self.child(x) + first.mean() + self.child.is_long


@pytest.mark.parametrize(
    "model",
    [
        Lambda(lambda x: x / int(max(1, len(x) / 50))),
        Lambda(lambda x: x + int(2 ** (50 - len(x))) % 3),
        Lambda(lambda x: x[:50].sum() + torch.autograd.Variable(x)),
        Lambda(catching(lambda x: x / (1 / (len(x) // 50)) + 1, ZeroDivisionError)),
        Twice((2, 2)),
        Twice((2, 3)),
    ],
)
def test_a_decision_without_an_if_of_its_own_is_guarded(export, model):
    exported = export(model, rows(4, 6))
    assert_matches(exported, model, torch.randn(9))
    with pytest.raises(ValueError, match=REFUSED):
        exported(fw.ones(80))


@pytest.mark.parametrize("step", [lambda x: x.reshape(-1, 64), nn.Unflatten(0, (-1, 64))])
def test_an_error_that_the_model_catches_holds_only_for_its_sizes(export, step):
    model = Lambda(catching(step, RuntimeError))
    model.step = step
    assert_matches(export(model, rows(4)), model, torch.randn(4))
    with pytest.raises(fw.ExportError, match=r"dimension 0 of x cannot vary in forward\(\): test_guards.py"):
        export(model, rows(4, 6))


def test_a_caught_error_on_an_index_is_refused(export):
    with pytest.raises(fw.ExportError, match="catching an error that may depend on a tensor's values"):
        export(Lambda(catching(lambda x: torch.arange(5).flip(0)[x], IndexError)), [(torch.tensor([7, 8]),)])


def test_the_order_of_keys_is_checked_if_it_matters(export):
    given = {"a": torch.randn(2), "b": torch.randn(2)}
    swapped = dict(reversed(given.items()))
    by_name = Lambda(lambda x: {key: value - x["a"] for key, value in x.items()})
    assert_matches(export(by_name, [(given,)]), by_name, swapped)
    in_order = Lambda(lambda x: torch.cat(list(x[0].values())))
    exported = export(in_order, [([given],)])
    assert_matches(exported, in_order, [given])
    assert_passes_ruff(exported.folder)
    with pytest.raises(ValueError, match=REFUSED):
        exported([arrays(swapped)])


def test_a_guard_in_a_child_that_decides_for_its_parent_is_kept(export):
    class Parent(nn.Module):
        def __init__(self):
            super().__init__()
            self.is_long = Lambda(lambda x: len(x) > 50)

        def forward(self, x):
            return x * 2 if self.is_long(x) else x

    model = Parent()
    with pytest.raises(ValueError, match=REFUSED):
        export(model, rows(2, 3))(fw.zeros(51))
    assert_matches(export(model, rows(2, 60)), model, torch.randn(51))


def test_work_that_the_trace_cannot_see_is_not_taken_for_a_constant(export):
    def threaded(x):
        results = []
        thread = threading.Thread(target=lambda: results.append(x.exp()))
        thread.start()
        thread.join()
        return x + results[0]

    with pytest.raises(fw.ExportError, match="does not match torch"):
        export(Lambda(threaded), rows(3))


def test_a_dimension_that_torch_takes_at_no_other_size_gives_a_warning(export):
    model = Lambda(lambda x: x * {3: 1.0, 30: 2.0}[x.shape[0]])
    with pytest.warns(UserWarning, match="checked only at its examples' sizes of dimension 0 of x"):
        exported = export(model, rows(3, 30))
    assert_matches(exported, model, torch.randn(30))
    with pytest.raises(ValueError, match=REFUSED):
        exported(fw.zeros(4))


def test_an_int_is_not_taken_for_a_float(export):
    class Head(nn.Module):
        def forward(self, x, k):
            return x[: k if isinstance(k, int) else int(k * len(x))]

    x = torch.randn(8)
    exported = export(Head(), [(x, 0.5), (x, 0.25)])
    assert_matches(exported, Head(), x, np.float64(0.75))
    for k in (1, np.int64(1), True):
        with pytest.raises(ValueError, match=r"k must be of type float, not .* pass float\(k\)"):
            exported(x.numpy(), k)
    both = export(Head(), [(x, 0.5), (x, 2)])
    for k in (1, 1.0):
        assert_matches(both, Head(), x, k)


def test_a_refused_argument_comes_with_its_own_remedy(export):
    exported = export(nn.Linear(4, 2), rows((2, 4), (3, 4))).half()
    for value, advice in [
        ("text", "tokenizer"),
        (["a", "b"], "tokenizer"),
        (fw.zeros(4), "batch dimension"),
        (np.zeros((2, 4), np.int32), "convert it to float32$"),
        (fw.zeros(2, 4).half(), "convert it to float32.* even if the weights are cast"),
        (fw.zeros(2, 5), REFUSED),
    ]:
        with pytest.raises(ValueError, match=advice):
            exported(value)


def test_a_package_without_forward_names_its_methods(export):
    model = nn.Module()
    model.encode, model.decode = (lambda x: x.sin()), (lambda x: x.cos())
    exported = export(model, {"encode": rows(2), "decode": rows(2)})
    assert_passes_ruff(exported.folder)
    with pytest.raises(NotImplementedError, match=r"call encode\(\) or decode\(\)"):
        exported(fw.zeros(2))


def test_a_neutral_operation_stays_if_its_copy_or_its_dtype_shows(export):
    def function(x):
        y = x * 2
        copy = y * 1.0
        y += 1
        return x * 1, y, copy, torch.arange(3) * 1.0, (x > 0) + 0

    exported = export(Lambda(function), rows(2, 3))
    assert_matches(exported, function, torch.randn(4))
    exported(x := fw.ones(2))[0].zero_()
    assert x.tolist() == [1, 1]


def test_an_ill_conditioned_probe_does_not_fail_a_right_package(export):
    # The example has zeros where it counts, and the probe's values are rolled there.
    model = Lambda(lambda x: (x[:, 1].exp() * 3000).sin() * x[:, 1].sign())
    x = torch.zeros(512, 2)
    x[:, 0] = torch.rand(512)
    assert 1e-4 < export(model, [(x,)]).report.difference < 1e-2
