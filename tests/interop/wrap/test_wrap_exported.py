"""A package that `fatwood.torch.export` wrote can be wrapped and fine-tuned."""

import importlib
import sys

import pytest
import torch
from wrap_models import assert_saves

import fatwood as fw


class Reader(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(11, 32, padding_idx=0)
        self.rnn = torch.nn.GRU(32, 32, batch_first=True)
        self.norm, self.drop = torch.nn.BatchNorm1d(32), torch.nn.Dropout(0.25)
        self.mix = torch.nn.Parameter(torch.eye(32))
        self.head = torch.nn.Linear(32, 11, bias=False)
        self.head.weight = self.words.weight

    def forward(self, ids):
        x = self.words(ids) + torch.arange(ids.shape[1], device=ids.device)[:, None] * torch.tensor([0.1, -0.1] * 16)
        x = self.norm(self.rnn(x)[0].transpose(1, 2)).transpose(1, 2)
        return {"logits": self.head(self.drop(x @ self.mix))}


IDS = torch.arange(15).reshape(3, 5) % 11


def fine_tune(model):
    optimizer, losses = torch.optim.SGD(model.train().parameters(), lr=0.02), []
    torch.manual_seed(1)
    for _ in range(5):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(IDS)["logits"].flatten(0, 1), IDS.flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-4), ("float16", 2e-2)])
def test_an_exported_model_follows_the_losses_of_its_source(dtype, tolerance, tmp_path, monkeypatch):
    torch.manual_seed(0)
    source = Reader().eval()
    fw.torch.export(source, [(IDS[:2, :3],), (IDS[:, :4],)], tmp_path / "fine_tuned", dtype=dtype)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        model = importlib.import_module("fine_tuned").load()
        wrapped = fw.torch.wrap(model)
        assert fine_tune(wrapped) == pytest.approx(fine_tune(source), rel=tolerance)
        assert_saves(model, wrapped, tmp_path / "trained.bpk")
        with pytest.raises(ValueError, match="ids must be"):
            wrapped(IDS.float())
        assert wrapped.to("meta")(IDS.to("meta"))["logits"].shape == (3, 5, 11)
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "fine_tuned"]:
            del sys.modules[name]
