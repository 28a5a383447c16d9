"""`from_pretrained` beside diffusers' own, for models and pipelines."""

import json

import diffusers
import pytest
import safetensors.torch
import torch
import transformers as hf
from comparing import assert_same_model, assert_same_step, both, scramble, tensors_of
from huggingface_hub import constants

import fatwood as fw
from export.architectures import PATCHES, WIDTHS, WORDS
from support import flip, servers

FILE = "diffusion_pytorch_model.safetensors"
BLOCKS = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
HEADS = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "in_channels": 4}


def unet():
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=24,
        **BLOCKS,
    )


def vae():
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **BLOCKS
    )


def dit():
    """Its table of positions is a buffer that no file holds."""
    return diffusers.DiTTransformer2DModel(sample_size=8, num_embeds_ada_norm=5, **HEADS)


def wan():
    """It keeps some modules in float32."""
    return diffusers.WanTransformer3DModel(out_channels=4, text_dim=8, freq_dim=8, ffn_dim=8, **HEADS)


def latents():
    return torch.randn(1, 4, 8, 8)


ONE = torch.ones(1, dtype=torch.long)
CALLS = {
    unet: lambda: {"sample": latents(), "timestep": 3, "encoder_hidden_states": torch.randn(1, 5, 24)},
    vae: lambda: {"sample": torch.randn(1, 3, 8, 8)},
    dit: lambda: {"hidden_states": latents(), "timestep": ONE, "class_labels": ONE},
    wan: lambda: {
        "hidden_states": latents()[:, :, None],
        "timestep": ONE,
        "encoder_hidden_states": torch.randn(1, 5, 8),
    },
}


def saved(make, folder, **options):
    (model := scramble(make())).save_pretrained(folder, **options)
    return model


@pytest.mark.parametrize("make", CALLS)
def test_a_model_loads_trains_and_saves_over_its_own_folder(make, tmp_path):
    cls = type(saved(make, tmp_path))
    both(cls, tmp_path, torch_dtype=torch.bfloat16)
    ours, theirs = both(cls, tmp_path)
    assert_same_step(ours, theirs, CALLS[make]())
    ours.save_pretrained(tmp_path)
    assert_same_model(ours, cls.from_pretrained(str(tmp_path)))


def test_a_pickle_may_be_rewritten_in_place_under_the_model(tmp_path):
    original = saved(vae, tmp_path, safe_serialization=False)
    ours = fw.torch.from_pretrained(diffusers.AutoencoderKL, tmp_path)
    ours.save_pretrained(tmp_path, safe_serialization=False)
    for model in (ours, *both(diffusers.AutoencoderKL, tmp_path)):
        torch.testing.assert_close(tensors_of(model), tensors_of(original), rtol=0, atol=0)


def test_a_sharded_variant_is_widened_unless_a_dtype_is_given(tmp_path):
    saved(lambda: unet().half(), tmp_path / "unet", variant="fp16", max_shard_size="50KB")
    options = {"subfolder": "unet", "variant": "fp16"}
    assert both(diffusers.UNet2DConditionModel, tmp_path, sample_size=4, **options)[0].dtype == torch.float32
    both(diffusers.AutoModel, tmp_path, dtype=torch.float16, **options)
    both(diffusers.AutoModel, tmp_path, dtype=torch.float8_e4m3fn, **options)


def test_deprecated_names_of_attention_and_of_classes_are_updated(tmp_path):
    saved(vae, tmp_path)
    state = safetensors.torch.load_file(tmp_path / FILE)
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        state = {name.replace(new, old): tensor for name, tensor in state.items()}
    assert "encoder.mid_block.attentions.0.proj_attn.bias" in state
    safetensors.torch.save_file(state, tmp_path / FILE)
    both(diffusers.AutoencoderKL, tmp_path)
    saved(dit, tmp_path)
    assert type(both(diffusers.Transformer2DModel, tmp_path)[0]) is diffusers.DiTTransformer2DModel


def test_only_what_the_file_lacks_is_initialized(tmp_path):
    original, cls = saved(unet, tmp_path), diffusers.UNet2DConditionModel
    before = torch.get_rng_state()
    fw.torch.from_pretrained(cls, tmp_path)
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(ValueError, match=r"'conv_in.weight' has the shape \(8, 4, 3, 3\).*ignore_mismatched_sizes"):
        fw.torch.from_pretrained(cls, tmp_path, in_channels=9)

    options = {"in_channels": 9, "num_class_embeds": 3, "ignore_mismatched_sizes": True, "output_loading_info": True}
    torch.manual_seed(1)
    with pytest.warns(UserWarning, match="newly initialized.*: class_embedding.weight, conv_in.weight$"):
        model, info = fw.torch.from_pretrained(cls, tmp_path, **options)
    assert info == cls.from_pretrained(tmp_path, low_cpu_mem_usage=False, **options)[1]
    torch.manual_seed(1)
    expected = {"conv_in.weight": torch.nn.Conv2d(9, 8, 3, bias=False).weight}
    expected["class_embedding.weight"] = torch.nn.Embedding(3, 32).weight
    torch.testing.assert_close(tensors_of(model), tensors_of(original) | expected, rtol=0, atol=0)


def test_a_tensor_that_cannot_be_read_is_an_error(tmp_path):
    (model := vae()).save_config(tmp_path)
    state = model.state_dict() | {"quant_conv.bias": model.quant_conv.bias.detach().to_sparse()}
    torch.save(state, tmp_path / "diffusion_pytorch_model.bin")
    for options in ({}, {"ignore_mismatched_sizes": True}, {"device": "meta"}):
        with pytest.raises(fw.FormatError, match=r"quant_conv\.bias.*sparse"):
            fw.torch.from_pretrained(diffusers.AutoencoderKL, tmp_path, **options)


def test_burnpack_is_loaded_and_checked(tmp_path):
    saved(vae, tmp_path)
    theirs = diffusers.AutoencoderKL.from_pretrained(str(tmp_path))
    fw.convert(tmp_path, path := tmp_path / "diffusion_pytorch_model.bpk")
    (tmp_path / FILE).unlink()
    assert_same_model(fw.torch.from_pretrained(diffusers.AutoencoderKL, tmp_path), theirs)
    flip(path, path.stat().st_size - 5)
    with pytest.raises(fw.ChecksumError):
        fw.torch.from_pretrained(diffusers.AutoencoderKL, tmp_path)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """A folder with Stable Diffusion, whose UNet alone has a variant."""
    checker = diffusers.pipelines.stable_diffusion.StableDiffusionSafetyChecker
    made = diffusers.StableDiffusionPipeline(
        vae=scramble(vae()),
        text_encoder=scramble(hf.CLIPTextModel(hf.CLIPTextConfig(**WIDTHS | WORDS))),
        tokenizer=hf.CLIPTokenizer({"a</w>": 0, "<|startoftext|>": 1, "<|endoftext|>": 2}, [], model_max_length=8),
        unet=scramble(unet()),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=checker(hf.CLIPConfig(text_config=WIDTHS | WORDS, vision_config=PATCHES, projection_dim=8)),
        feature_extractor=hf.CLIPImageProcessor(size=32, crop_size=32),
    )
    made.save_pretrained(folder := tmp_path_factory.mktemp("pipeline"))
    scramble(made.unet).save_pretrained(folder / "unet", variant="fp16")
    return folder


def models_of(pipeline):
    return {name: one for name, one in pipeline.components.items() if isinstance(one, torch.nn.Module)}


def assert_same_pipeline(ours, theirs):
    assert type(ours) is type(theirs)
    assert {name: type(one) for name, one in ours.components.items()} == {
        name: type(one) for name, one in theirs.components.items()
    }
    for name, model in models_of(ours).items():
        torch.testing.assert_close(tensors_of(model), tensors_of(models_of(theirs)[name]), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (diffusers.DiffusionPipeline, {"variant": "fp16", "dtype": torch.float16}),
        (diffusers.AutoPipelineForImage2Image, {"dtype": {"unet": torch.bfloat16}}),
        (diffusers.StableDiffusionPipeline, {"safety_checker": None, "requires_safety_checker": False}),
    ],
)
def test_a_pipeline_has_the_same_components(cls, options, pipeline):
    ours, theirs = fw.torch.from_pretrained(cls, pipeline, **options), cls.from_pretrained(str(pipeline), **options)
    assert_same_pipeline(ours, theirs)
    assert dict(ours.config) == dict(theirs.config)


def test_a_pipeline_draws_the_same_picture_and_can_be_saved(pipeline, tmp_path):
    cls = diffusers.DiffusionPipeline
    ours, theirs = fw.torch.from_pretrained(cls, pipeline), cls.from_pretrained(pipeline)
    options = {"num_inference_steps": 2, "output_type": "pt", "latents": latents()}
    ours.save_pretrained(tmp_path)
    assert_same_pipeline(cls.from_pretrained(tmp_path), theirs)
    ours.safety_checker = theirs.safety_checker = None
    torch.testing.assert_close(ours("a", **options).images, theirs("a", **options).images)


def test_a_pipeline_and_its_parts_go_to_the_device(pipeline):
    models = models_of(fw.torch.from_pretrained(diffusers.DiffusionPipeline, pipeline, device="meta"))
    assert len(models) == 4
    assert all(tensor.is_meta for model in models.values() for tensor in tensors_of(model).values())
    assert type(fw.torch.from_pretrained(diffusers.AutoModel, pipeline, subfolder="text_encoder")) is hf.CLIPTextModel
    with pytest.raises(ValueError, match='no variant "int8"'):
        fw.torch.from_pretrained(diffusers.DiffusionPipeline, pipeline, variant="int8")
    with pytest.raises(TypeError, match="neither a model nor a pipeline"):
        fw.torch.from_pretrained(diffusers.DDIMScheduler, pipeline, subfolder="scheduler")
    with pytest.raises(TypeError, match="takes only keywords after the source"):
        fw.torch.from_pretrained(diffusers.DiffusionPipeline, pipeline, "meta")


def test_an_old_pipeline_has_its_files_side_by_side(tmp_path):
    model = diffusers.UNet2DModel(down_block_types=["DownBlock2D"] * 2, up_block_types=["UpBlock2D"] * 2, **BLOCKS)
    scramble(model).save_pretrained(tmp_path)
    diffusers.DDPMScheduler().save_pretrained(tmp_path)
    index = {"unet": ["diffusers", "UNet2DModel"], "scheduler": ["diffusers", "DDPMScheduler"]}
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": "DDPMPipeline", **index}))
    cls = diffusers.DiffusionPipeline
    assert_same_pipeline(fw.torch.from_pretrained(cls, tmp_path), cls.from_pretrained(tmp_path))


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with servers.site() as site:
        monkeypatch.setattr(constants, "ENDPOINT", site.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", site.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        yield site


def test_the_library_gets_the_callers_revision_and_a_pipelines_own_folder(pipeline, hub, tmp_path, monkeypatch):
    """It applies the revision to a prior's repository or an adapter's base too, which lack this one's commit."""
    cls, options = diffusers.DiffusionPipeline, {"device_map": "balanced", "cache_dir": tmp_path, "token": False}
    hub.files = dict.fromkeys(["model_index.json", "a/model_index.json"], (pipeline / "model_index.json").read_bytes())
    monkeypatch.setattr(cls, "from_pretrained", lambda address, **options: [address, options])
    with pytest.warns(UserWarning, match="from_pretrained itself"):
        assert fw.torch.from_pretrained(cls, "owner/model", **options) == ["owner/model", options | {"revision": None}]
    with pytest.raises(ValueError, match="no subfolder of a repository"):
        fw.torch.from_pretrained(cls, "owner/model", subfolder="a", **options)
    with pytest.warns(UserWarning, match="from_pretrained itself"):
        passed = fw.torch.from_pretrained(cls, pipeline.parent, subfolder=pipeline.name, device_map="balanced")
    assert passed == [str(pipeline), {"device_map": "balanced"}]


def test_only_the_files_that_are_used_are_downloaded_and_then_no_hub_is_needed(pipeline, hub, tmp_path):
    cls, options = diffusers.DiffusionPipeline, {"variant": "fp16", "cache_dir": tmp_path, "token": False}
    theirs = cls.from_pretrained(pipeline, variant="fp16")
    files = {str(path.relative_to(pipeline)): path.read_bytes() for path in pipeline.rglob("*") if path.is_file()}
    hub.files = files
    ours = fw.torch.from_pretrained(cls, "owner/model", **options)
    hub.files = {}
    cached = fw.torch.from_pretrained(cls, "hf://owner/model", local_files_only=True, **options)
    assert_same_pipeline(ours, theirs)
    assert_same_pipeline(cached, theirs)
    assert ours.name_or_path == "owner/model"
    (snapshot,) = tmp_path.glob("*/snapshots/*")
    assert {name for name in files if not (snapshot / name).exists()} == {f"unet/{FILE}"}
