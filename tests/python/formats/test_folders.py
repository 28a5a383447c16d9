"""Which file stands for a folder, and which names a save warns of."""

import json
import re
import warnings

import numpy as np
import pytest

import fatwood as fw
from fatwood._cli import main
from support import models, pt
from support.faults import files

ONE = np.ones(1, np.float32)
FP16_SHARD = "model.fp16-00001-of-00001.safetensors"


def fill(folder, names):
    """Each file holds one tensor, named as the file. `index>shard` makes an index with its shard."""
    for name, _, shard in (name.partition(">") for name in names.split()):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if shard:
            (folder / shard).write_bytes(models.to_bytes({name: ONE}, format="safetensors"))
            path.write_text(json.dumps({"weight_map": {name: shard}}))
        else:
            path.write_bytes(pt.file({name: pt.tensor(ONE)}))
    return folder


@pytest.mark.parametrize(
    ("chosen", "beside"),
    [
        ("pytorch_model.bin", "adapter_model.safetensors value_head.safetensors training_args.bin"),
        ("model.safetensors", "adapter_model.safetensors pytorch_model.bin tf_model.h5 model.onnx 2_Dense/model.bpk"),
        ("model.safetensors", "open_clip_model.safetensors consolidated.safetensors model.fp16.safetensors"),
        ("open_clip_pytorch_model.bin", "preprocessor.safetensors"),
        ("diffusion_pytorch_model.bin", "diffusion_pytorch_model.fp16.safetensors pytorch_lora_weights.safetensors"),
        ("pytorch_model.bin.index.json>pytorch_model-00001-of-00001.bin", "adapter_model.safetensors"),
        ("consolidated.00.pth", "adapter_model.safetensors"),
        ("model.safetensors", "consolidated.00.pth consolidated.01.pth pytorch_model-00001-of-00002.bin"),
        ("adapter_model.safetensors", "adapter_model.bin optimizer.pt rng_state_0.pth scheduler.pt training_args.bin"),
        ("adapter_model.safetensors", "adapter_model.fp16.safetensors"),
        ("epoch=3.ckpt", ""),
        ("checkpoint.pth.tar", "vocab.pkl data.tar"),
        ("model.safetensors", "model.pkl checkpoint-500/model.safetensors"),
        ("adapter_model.safetensors", "checkpoint-500/adapter_model.safetensors"),
        ("net.pt", "model/layers.py old/epoch1.pt"),
        ("fold-1-of-5.pt", ""),
        ("style_lora_rank16.safetensors", ""),
        ("model_optim_rng.pt", "distrib_optim.pt"),
        ("net.pt", "net.onnx net-q4.gguf data.h5 optimizer.safetensors mean.npy"),
        ("net.safetensors", "net.ckpt"),
        ("net.pt", "onnx/model.onnx"),
        ("model.fp16.safetensors", "model.onnx model.gguf"),
        ("pytorch_model.bin", "model.onnx model-00001-of-00002.gguf"),
        ("model.onnx", "model.onnx_data model_quantized.onnx tokenizer.bin"),
        ("net-Q4_K_M.gguf", "net-Q4_K_M-00001-of-00002.gguf"),
        ("net.safetensors", ".metadata"),
        ("net.gguf", ".metadata"),
        ("optimizer.bpk", ""),
        ("model.safetensors.index.v2.json>model.v2-00001-of-00001.safetensors", "training_args.bin"),
        ("model.safetensors.index.json>model.safetensors-00001-of-00001.safetensors", ""),
        ("diffusion_pytorch_model.non_ema.bin", "pytorch_lora_weights.safetensors"),
        ("model.fp16.safetensors", "pytorch_model.fp16.bin adapter_model.safetensors flax_model.msgpack"),
        (f"model.safetensors.index.fp16.json>{FP16_SHARD}", "training_args.bin"),
        ("model.safetensors.fp16.index.json>model-00001-of-00001.fp16.safetensors", ""),
        ("model.safetensors.index.json>part.safetensors", f"model.safetensors.index.fp16.json>{FP16_SHARD}"),
        ("pytorch_model.bin", f"model.safetensors.index.fp16.json>{FP16_SHARD}"),
    ],
)
def test_a_folder_opens_its_model(chosen, beside, tmp_path):
    assert list(fw.open(fill(tmp_path, f"{chosen} {beside}"))) == [chosen.partition(">")[0]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("common.pt __0_0.distcp", r"distributed checkpoint.*not their .*metadata.*common\.pt"),
        ("extra.pt __0_0.distcp", "distributed checkpoint"),
        ("net.safetensors other.bpk .metadata __0_0.distcp", r"distributed checkpoint.*but also.*net\.safetensors"),
        ("llama-Q4_K_M.gguf adapter_model.safetensors", r"GGUF.*Q4_K_M.*adapter_model"),
        ("model.onnx voices.bin", r"ONNX.*voices\.bin"),
        ("net-Q4_0.gguf net-Q8_0.gguf", r"several checkpoints.*Q4_0.*Q8_0"),
        ("net.gguf net.onnx", r"several checkpoints.*gguf.*onnx"),
        ("tf_model.h5 training_args.bin", "TensorFlow"),
        ("bert.ckpt.data-00000-of-00001 stats.npz", "TensorFlow"),
        ("flax_model.msgpack", "Flax"),
        (
            "model_index.json unet/model.safetensors vae/model.safetensors ae.safetensors",
            r'pipeline.*"unet", "vae".*ae',
        ),
        ("training_args.bin", "only side files"),
        ("optimizer.pt scheduler.pt rng_state.pth", r"only side files.*optimizer\.pt"),
        ("llama.pth adapter_model.safetensors", r"several checkpoints.*adapter_model.*llama\.pth"),
        ("sd-v1.ckpt model.lora.safetensors", r"several checkpoints.*lora.*sd-v1"),
        ("net.pt extra.safetensors", r"several checkpoints.*extra.*net"),
        ("model.fp16.safetensors pytorch_model.bf16.bin", r"several checkpoints.*fp16.*bf16"),
        (f"model.safetensors.index.fp16.json>{FP16_SHARD} model.bf16.safetensors", r"several.*bf16.*index\.fp16"),
        ("consolidated.00.pth consolidated.01.pth", "single ranks"),
        ("model.pth.tar adapter_model.safetensors", r"several checkpoints.*adapter.*model\.pth\.tar"),
        ("model_best.pth.tar ema.pt", r"several checkpoints.*ema.*model_best"),
        ("model.pkl lora.safetensors", r"several checkpoints.*lora.*model\.pkl"),
        ("last.pt model.ema.pt", r"several checkpoints.*ema.*last"),
        ("class_weights.pt checkpoint-500/model.safetensors", r"class_weights.*checkpoint-500/model"),
        ("ema.pt unet/diffusion_pytorch_model.fp16.safetensors", r"ema.*unet/diffusion"),
        ("ema.pt global_step5/mp_rank_00_model_states.pt", r"ema.*global_step5/"),
        ("consolidated.01.pth", "single ranks"),
        ("model_world_size_8_rank_0.pt", "single ranks"),
        ("mp_rank_00_model_states.pt zero_pp_rank_0_mp_rank_00_optim_states.pt", "single ranks"),
        ("model-1-of-2.safetensors", "not their index"),
        ("pytorch_model-00001-of-00002.bin adapter_model.safetensors", "not their index"),
        (f"model-00001-of-00002.safetensors model.safetensors.index.fp16.json>{FP16_SHARD}", "not their index"),
    ],
)
def test_a_folder_without_one_readable_model_is_refused_and_says_what_it_holds(names, message, tmp_path):
    with pytest.raises(fw.Error, match=message) as caught:
        fw.open(fill(tmp_path, names))
    assert caught.value.file == str(tmp_path)


@pytest.mark.parametrize(
    "names", ["a.pt b.pt", "__0_0.distcp", "model.gguf", "unet/model.safetensors", "model-00001-of-00002.bpk"]
)
def test_a_file_does_not_stand_for_a_folder_of_weights_with_its_stem(names, tmp_path):
    folder = fill(tmp_path / "run", names)
    with pytest.raises(ValueError, match="holds a checkpoint"):
        fw.save({}, folder)
    fw.save({}, tmp_path / "run.safetensors")
    with pytest.raises(ValueError, match=r"both .*run and .*run\.safetensors"):
        fw.load(folder)


def test_a_folder_of_logs_does_not_hide_the_file_with_its_stem(tmp_path):
    folder = fill(tmp_path / "run", "train.log")
    fw.save({"a": ONE}, folder)
    assert list(fw.load(folder)) == ["a"]


def test_a_save_keeps_the_shards_of_a_variants_index(tmp_path):
    fill(tmp_path, f"model.safetensors.index.fp16.json>{FP16_SHARD}")
    fw.save({"a": ONE}, tmp_path / "model.fp16.safetensors", max_shard_size=4, overwrite=True)
    assert len(fw.load(tmp_path / "model.safetensors.index.fp16.json")) == 1


SAVES = {
    "save": lambda path, **options: fw.save({"a": ONE}, path, **options),
    "shards": lambda path, **options: fw.save({"a": ONE, "b": ONE + 1}, path, max_shard_size=4, **options),
    "module": lambda path, **options: models.Holder(a=fw.Buffer(fw.ones(1))).save(path, **options),
    "background": lambda path, **options: fw.save_async({"a": ONE}, path, **options).result(),
    "store": lambda path, **options: fw.BurnpackStore.from_file(path, **options).collect_from({"a": ONE}),
    "convert": lambda path, **options: fw.convert(models.to_bytes({"a": ONE}), path, **options),
}


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
@pytest.mark.parametrize(
    ("name", "options"), [("m.bin", {}), ("m.pth.TAR", {}), ("m.pt", {"format": "burnpack"})], ids=["bin", "tar", "pt"]
)
def test_burnpack_under_another_formats_extension_warns_once_before_it_writes(save, name, options, tmp_path):
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        save(tmp_path / name, **options)
    assert files(tmp_path) == []
    with pytest.warns(UserWarning, match=f"{re.escape(name)}.*Burnpack") as caught:
        save(tmp_path / name, **options)
    assert (len(caught), fw.open(tmp_path / name).format) == (1, "burnpack")
    assert save is SAVES["background"] or caught[0].filename == __file__


@pytest.fixture
def lacking(tmp_path):
    """A checkpoint whose index lists the tensor `mtp`, which no shard has."""
    (tmp_path / "one.safetensors").write_bytes(models.to_bytes({"a": ONE}, format="safetensors"))
    index = {"weight_map": dict.fromkeys(["mtp", "a"], "one.safetensors")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    return tmp_path


def test_the_other_tensors_load_where_an_index_lists_an_absent_one(lacking):
    assert list(fw.open(lacking)) == ["mtp", "a"]
    assert fw.load(lacking, filter="^a$")["a"].tolist() == [1]
    assert models.Holder(a=fw.Buffer(fw.zeros(1))).load(lacking).unused == ["mtp"]
    assert main(["inspect", str(lacking)]) == 0


@pytest.mark.parametrize(
    "use",
    [
        fw.load,
        fw.verify,
        lambda folder: fw.open(folder)["mtp"].to_tensor(),
        lambda folder: fw.open(folder)["mtp"][:2, 1],
        lambda folder: fw.convert(folder, folder / "out.bpk"),
        lambda folder: models.Holder(mtp=fw.Buffer(fw.zeros(3, 2))).load(folder),
        lambda folder: models.Holder(mtp=fw.Buffer(fw.zeros(3, 2))).load(folder, allow_partial=True),
    ],
)
def test_an_absent_tensor_fails_when_it_is_asked_for(use, lacking):
    with pytest.raises(fw.Error, match=r'(?s)mtp.*"one\.safetensors", which lacks it'):
        use(lacking)
