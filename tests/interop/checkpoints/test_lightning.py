"""The `CheckpointIO` in a real `Trainer`."""

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import fatwood as fw
from fatwood.torch.lightning import CheckpointIO, load_from_checkpoint
from support import assert_same_tree

# Lightning has advice on workers and folders, and uses what torch deprecates.
pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Regression(lightning.LightningModule):
    def __init__(self, width=4, betas=(0.9, 0.99)):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.BatchNorm1d(width))

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.arange(24.0).reshape(8, 3).sin(), batch_size=4)

    def training_step(self, batch):
        self.log("loss", loss := (self.net(batch) - 1).square().mean())
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.1, self.hparams.betas)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])]


def fit(folder, epochs, plugins, resume=None):
    saver = ModelCheckpoint(folder, monitor="loss", save_last=True)
    trainer = lightning.Trainer(max_epochs=epochs, plugins=plugins, callbacks=[saver], **QUIET)
    trainer.fit(Regression(width=5), ckpt_path=resume)
    return trainer


def state_of(trainer):
    return trainer.global_step, trainer.lightning_module.state_dict(), trainer.optimizers[0].state_dict()


@pytest.mark.parametrize("first", [[CheckpointIO()], []], ids=["ours", "torch's"])
def test_a_trainer_resumes_to_the_state_of_one_that_never_stopped(tmp_path, first):
    fit(tmp_path / "run", 2, first)
    resumed = fit(tmp_path / "run", 4, [CheckpointIO()], resume=tmp_path / "run/last.ckpt")
    assert_same_tree(state_of(resumed), state_of(fit(tmp_path / "straight", 4, [])))
    names = [sorted(path.name for path in (tmp_path / name).iterdir()) for name in ("run", "straight")]
    assert names[0] == names[1]
    assert fw.open(tmp_path / "run/last.ckpt").format == "safetensors"


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_module_is_built_from_a_checkpoint_with_its_hyperparameters(tmp_path, is_remote):
    trainer = fit(tmp_path, 1, [CheckpointIO()])
    trainer.save_checkpoint(path := "memory://run/a.ckpt" if is_remote else tmp_path / "new/a.ckpt")
    module = load_from_checkpoint(Regression, path, betas=(0.5, 0.5))
    assert dict(module.hparams) == {"width": 5, "betas": (0.5, 0.5)}
    assert_same_tree(module.state_dict(), trainer.lightning_module.state_dict())
    trainer.strategy.remove_checkpoint(path)
    with pytest.raises(FileNotFoundError):
        CheckpointIO().load_checkpoint(path)


def test_the_other_distribution_and_fabric_take_the_plugin(tmp_path):
    plugin = CheckpointIO()
    assert pytorch_lightning.Trainer(plugins=[plugin], **QUIET).strategy.checkpoint_io is plugin
    fabric, state = lightning.Fabric(accelerator="cpu", plugins=[plugin]), {"model": Regression(), "step": 0}
    fabric.save(tmp_path / "a.ckpt", {"model": Regression(), "step": 3})
    fabric.load(tmp_path / "a.ckpt", state)
    assert state["step"] == fw.load_tree(tmp_path / "a.ckpt", key="step") == 3
