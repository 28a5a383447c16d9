"""The exported source is for people."""

import collections

import torch
from exporting import Lambda, assert_matches, assert_passes_ruff
from torch import nn

EXAMPLES = [(torch.ones(2, 8),), (torch.ones(3, 8),)]


class Block(nn.Module):
    def __init__(self, width, groups):
        super().__init__()
        self.groups = groups
        self.norm, self.up, self.down = nn.LayerNorm(8), nn.Linear(8, width), nn.Linear(width, 8, bias=False)

    def forward(self, hidden):
        batch, _ = hidden.shape
        wide = self.up(self.norm(hidden)).view(batch, self.groups, -1)
        return hidden + self.down(wide.softmax(-1).flatten(1))


class Stack(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, hidden):
        for block in self.blocks:
            hidden = block(hidden)
        return hidden


def test_a_repeated_block_is_written_once_with_the_models_names(export):
    exported = export(Stack(Block(12, 3) for _ in range(24)), EXAMPLES)
    assert (
        exported.source.partition("import TensorOf, expect\n\n\n")[2]
        == """\
class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.up = nn.Linear(8, 12)
        self.down = nn.Linear(12, 8, bias=False)

    def forward(self, hidden: fw.Tensor) -> fw.Tensor:
        batch = hidden.shape[0]
        wide = self.up(self.norm(hidden)).reshape(batch, 3, -1)
        return nn.fused(wide.softmax(-1).flatten(1), self.down, hidden)


class Stack(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([Block() for _ in range(24)])

    def forward(self, hidden: fw.Tensor):
        hidden = expect("hidden", hidden, TensorOf(fw.float32, None, 8))
        for block in self.blocks:
            hidden = block(hidden)
        return hidden
"""
    )


def test_blocks_that_differ_in_numbers_share_a_class(export):
    model = Stack([Block(12, 3), Block(16, 2), Block(16, 4)])
    exported = export(model, EXAMPLES)
    assert exported.source.count("class Block") == 1
    assert "Block(out_features=16, groups=2)" in exported.source
    assert_matches(exported, model, torch.randn(5, 8))


def test_a_loop_collects_what_its_rounds_leave(export):
    class Pyramid(Stack):
        def forward(self, hidden):
            levels = []
            for block in self.blocks:
                levels.append(hidden := block(hidden))
            return torch.stack(levels), levels[2] - hidden

    model = Pyramid(Block(12, 3) for _ in range(6))
    exported = export(model, EXAMPLES)
    assert "fw.stack(collected)" in exported.source
    assert_matches(exported, model, torch.randn(5, 8))


def test_a_round_that_reads_an_older_value_is_right(export):
    class Skips(Stack):
        def forward(self, hidden):
            older = hidden
            for block in self.blocks:
                older, hidden = hidden, block(hidden) - older
            return hidden

    model = Skips(Block(12, 3) for _ in range(6))
    assert_matches(export(model, EXAMPLES), model, torch.randn(5, 8))


def test_a_module_that_is_called_in_two_ways(export):
    class Scale(nn.Module):
        def forward(self, x, shift=None, power=1):
            return x**power if shift is None else x**power + shift

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = Scale()

        def forward(self, x):
            return self.scale(x), self.scale(x, x.cos()), self.scale(x, power=2)

    model = Model()
    exported = export(model, EXAMPLES)
    assert_matches(exported, model, torch.randn(5, 8))
    assert_passes_ruff(exported.folder)


def test_names_and_strings_stay_text(export):
    odd = ['a"); raise SystemExit #', "class", "naïve", "ﬁ", "two\nlines", "__private", "7", "load", "back\\slash"]

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.heads = nn.ModuleDict({key: nn.Linear(8, 2) for key in odd})
            self.steps = nn.Sequential(collections.OrderedDict((key, nn.Linear(8, 8)) for key in odd))
            self.gains = nn.ParameterDict({key: nn.Parameter(torch.randn(2)) for key in odd})
            self.biases = nn.ParameterList(torch.randn(2) for _ in odd)
            self.add_module(odd[0], nn.Tanh())

        def forward(self, x):
            fw = F = check = getattr(self, odd[0])(self.steps(x))
            results = zip(odd, self.heads.values(), self.gains.values(), self.biases, strict=True)
            return {key: (head(fw + F + check) * gain + bias, "'''" + key) for key, head, gain, bias in results}

    Model.__name__ = 'Model"""\nraise SystemExit'
    model = Model()
    exported = export(model, EXAMPLES)
    found, expected = exported(torch.ones(4, 8).numpy()), model(torch.ones(4, 8))
    assert [(key, text) for key, (_, text) in found.items()] == [(key, "'''" + key) for key in odd]
    torch.testing.assert_close(
        [tensor.torch() for tensor, _ in found.values()], [tensor for tensor, _ in expected.values()]
    )
    assert set(model.state_dict()) - set(exported.state_dict()) == {key for key in model.state_dict() if ".load" in key}


def test_the_same_export_gives_the_same_source_without_local_paths(export):
    model = Lambda(lambda x: x if len(x) < 100 else -x)
    first, second = export(model, EXAMPLES), export(model, EXAMPLES)
    assert first.source == second.source
    assert '"test_source.py:' in first.source


def test_frozen_parameters_stay_frozen(export):
    model = Stack([Block(12, 3), Block(12, 3)])
    model.blocks[0].up.requires_grad_(False)
    flags = {key: parameter.requires_grad for key, parameter in export(model, EXAMPLES).named_parameters()}
    assert flags == {key: parameter.requires_grad for key, parameter in model.named_parameters()}


def test_a_layer_that_inherits_its_constructor_keeps_its_options(export):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 2), torch.nn.Dropout(0.25))
    source = export(model, [(torch.randn(1, 2, 4),)]).source
    assert "nn.Conv1d(2, 3, 2)" in source
    assert "nn.Dropout(p=0.25)" in source
