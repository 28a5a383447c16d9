"""`variant=` and `subfolder=`, which choose alike on a disk, a web server, an object store and the Hub."""

import json

import numpy as np
import pytest

import fatwood as fw
from fatwood._cli import main
from support.models import to_bytes

UNET = "diffusion_pytorch_model"


def weights(name):
    return to_bytes({name: np.ones(1, np.float32)}, format="safetensors")


def sharded(index, shard, name):
    folder, _, file = shard.rpartition("/")
    return {f"{folder}/{index}": json.dumps({"weight_map": {name: file}}).encode(), shard: weights(name)}


# Each checkpoint holds one tensor, whose name tells which it is.
FILES = {
    "model.safetensors": weights("plain"),
    "model.fp16.safetensors": weights("fp16"),
    "pytorch_model.fp16.bin": weights("the same in a worse format"),
    "model.pruned.v2.safetensors": weights("pruned"),
    f"unet/{UNET}.safetensors": weights("unet"),
    **sharded(f"{UNET}.safetensors.index.fp16.json", f"unet/{UNET}.fp16-00001-of-00001.safetensors", "new"),
    **sharded(f"{UNET}.safetensors.bf16.index.json", f"unet/{UNET}-00001-of-00001.bf16.safetensors", "old"),
    **sharded("model.fp16.safetensors.index.json", "a/b/model.fp16-00001-of-00001.safetensors", "ours"),
    "named/sd-v1.5.safetensors": weights("named"),
    "named/sd-v1.5.fp16.safetensors": weights("named fp16"),
    "onnx/model.onnx": weights("export"),
    "onnx/model.fp16.onnx": weights("export fp16"),
}


@pytest.fixture
def folder(tmp_path):
    for name, data in FILES.items():
        (path := tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return tmp_path / "folder"


@pytest.fixture(params=["disk", "web", "s3", "hub"])
def source(request):
    """The folder's address, and the options that reach it."""
    get = request.getfixturevalue
    if request.param == "disk":
        return str(get("folder")), {}
    if request.param == "s3":
        bucket = get("bucket")
        for name, data in FILES.items():
            bucket.client.put_object(Bucket=bucket.name, Key=f"run/{name}", Body=data)
        return bucket / "run", {}
    get("site").files = FILES
    return (get("site").url, {}) if request.param == "web" else ("hf://owner/model", {"storage_options": get("hub")})


def test_a_variant_in_a_subfolder_is_found_under_each_spelling(source):
    url, options = source
    for subfolder, variant, expected in [
        ("", "", "plain"),
        (None, "fp16", "fp16"),
        (None, "pruned.v2", "pruned"),
        ("unet", None, "unet"),
        ("unet/", "fp16", "new"),
        ("./unet", "bf16", "old"),
        ("a/b", "fp16", "ours"),
    ]:
        assert list(fw.load(url, subfolder=subfolder, variant=variant, **options)) == [expected]
    assert list(fw.open(f"{url}/a", subfolder="b", variant="fp16", **options)) == ["ours"]


def test_what_is_missing_is_an_error_and_never_another_checkpoint(source):
    url, options = source
    listed = "" if url.startswith("http") else r', only \["bf16", "fp16"\]; change variant='
    with pytest.raises(ValueError, match=f'no variant "int8"{listed}'):
        fw.load(url, subfolder="unet", variant="int8", **options)
    with pytest.raises(FileNotFoundError, match="vae"):
        fw.load(url, subfolder="vae", **options)
    with pytest.raises(ValueError, match="leads out of its folder"):
        fw.load(f"{url}/a", subfolder="../unet", **options)
    with pytest.raises(ValueError, match="only a folder has a variant"):
        fw.load(f"{url}/model.safetensors", variant="fp16", **options)


def test_any_name_may_have_a_variant(folder):
    assert list(fw.load(folder, subfolder="named", variant="fp16")) == ["named fp16"]
    assert list(fw.load_tree(folder, subfolder="unet", variant="bf16")) == ["old"]
    with pytest.raises(ValueError, match=r'only \["fp16"\]'):
        fw.load(folder, subfolder="named", variant="bf16")


def test_an_open_store_can_be_asked_for_another_variant_but_bytes_cannot(folder):
    assert list(fw.load(fw.open(folder), variant="fp16")) == ["fp16"]
    with pytest.raises(ValueError, match="only a folder has a subfolder"):
        fw.load(FILES["model.safetensors"], subfolder="unet")


def test_a_save_refuses_them(tmp_path):
    with pytest.raises(ValueError, match="only be chosen for loading"):
        fw.BurnpackStore.from_file(tmp_path / "model.bpk", variant="fp16").collect_from({"a": np.ones(1)})
    assert not list(tmp_path.iterdir())


def test_each_command_takes_them(folder, tmp_path, capsys):
    def run(*arguments):
        code = main([*map(str, arguments), "--subfolder", "unet", "--variant", "fp16", "--json"])
        return code, json.loads(capsys.readouterr().out)

    assert run("inspect", folder)[1]["tensors"][0]["name"] == "new"
    assert run("verify", folder)[1]["results"][0]["verified"] == ["new"]
    assert run("convert", folder, tmp_path / "out.bpk", "--rename", "new=old")[0] == 0
    assert list(fw.load(tmp_path / "out.bpk")) == ["old"]
    assert run("diff", folder, folder)[0] == 0
    assert run("diff", folder, folder, "--second-variant", "bf16")[1]["only_in_second"] == ["old"]
    assert "--second-variant" in run("diff", folder, folder, "--second-variant", "int8")[1]["error"]


def test_a_folder_of_exports_has_variants_too(folder):
    assert list(fw.load(folder, subfolder="onnx")) == ["export"]
    assert list(fw.load(folder, subfolder="onnx", variant="fp16")) == ["export fp16"]
    with pytest.raises(ValueError, match=r'no variant "int8", only \["fp16"\]'):
        fw.load(folder, subfolder="onnx", variant="int8")
