"""`from_pretrained` beside transformers' own."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers as hf
from comparing import assert_same_model, assert_same_step, both, scramble, tensors_of, ties_of

import fatwood as fw
from export.architectures import ARCHITECTURES, LM, PATCHES, WIDTHS, WORDS, prompts, text_model, transformer
from fatwood.torch._from_pretrained import weights
from support import flip

KINDS = "bert albert deberta modernbert gpt2 llama mixtral t5 whisper wav2vec2 vit clip swin convnext detr".split()
MODELS = {kind: ARCHITECTURES[kind] for kind in KINDS} | {
    "qwen3-moe": (
        text_model("qwen3_moe", LM, num_key_value_heads=2, num_experts=12, moe_intermediate_size=8),
        prompts,
    ),
    "llava": (
        transformer(
            "llava",
            hf.AutoModelForImageTextToText,
            text_config={"model_type": "llama"} | WIDTHS | WORDS,
            vision_config={"model_type": "clip_vision_model"} | PATCHES,
            image_token_index=2,
        ),
        prompts,
    ),
}


def saved(kind, folder, **options):
    (model := scramble(MODELS[kind][0]())).save_pretrained(folder, **options)
    return model


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("kind", MODELS)
def test_an_architecture_loads_trains_and_saves_over_its_own_folder(kind, tmp_path):
    cls = type(saved(kind, tmp_path))
    both(cls, tmp_path, dtype=torch.float16)
    ours, theirs = both(cls, tmp_path)
    assert_same_step(ours, theirs, MODELS[kind][1](0))
    names = set(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    ours.save_pretrained(tmp_path)
    assert set(safetensors.torch.load_file(tmp_path / "model.safetensors")) == names
    assert_same_model(ours, cls.from_pretrained(str(tmp_path)))


@pytest.mark.parametrize(
    ("kind", "cls", "options"),
    [
        ("gpt2", hf.AutoModel, {"revision": "main"}),
        ("gpt2", hf.AutoModelForCausalLM, {"torch_dtype": "bfloat16", "pad_token_id": 7, "low_cpu_mem_usage": True}),
        ("gpt2", hf.GPT2LMHeadModel, {"dtype": "auto", "pad_token_id": 7, "attn_implementation": "eager"}),
        ("gpt2", hf.GPT2LMHeadModel, {"generation_config": hf.GenerationConfig(max_length=9), "n_layer": 2}),
        ("gpt2", hf.AutoModelForCausalLM, {"vocab_size": 70, "ignore_mismatched_sizes": True}),
        ("llama", hf.AutoModelForCausalLM, {"attn_implementation": "eager", "trust_remote_code": True}),
        ("llama", hf.AutoModelForCausalLM, {"disable_mmap": True, "dtype": torch.float64}),
        ("bert", hf.AutoModelForSequenceClassification, {"num_labels": 5}),
        ("bert", hf.BertForMaskedLM, {}),
        ("bert", hf.AutoModel, {"add_pooling_layer": False}),
        ("bert", hf.BertModel, {"config": hf.BertConfig(**WIDTHS | WORDS, layer_norm_eps=0.1)}),
        ("bert", hf.BertModel, {"key_mapping": {r"layer\.2": "layer.9"}}),
        ("t5", hf.T5EncoderModel, {"dtype": torch.float16}),
        ("clip", hf.CLIPTextModel, {}),
    ],
)
def test_other_heads_prefixes_and_options_are_treated_as_the_library_does(kind, cls, options, tmp_path):
    saved(kind, tmp_path)
    both(cls, tmp_path, **options)


@pytest.mark.parametrize("cls", [hf.BertModel, hf.AutoModel])
def test_positional_arguments_reach_the_constructor(cls, tmp_path):
    saved("bert", tmp_path)
    add_pooling_layer = False
    assert both(cls, tmp_path, add_pooling_layer)[0].pooler is None
    with pytest.warns(UserWarning, match="force_download= is given"):
        assert fw.torch.from_pretrained(cls, tmp_path, add_pooling_layer, force_download=True).pooler is None


def test_an_auto_class_chooses_by_the_architecture_and_may_take_only_the_text_model(tmp_path):
    funnel = hf.FunnelConfig(vocab_size=50, block_sizes=[1, 1], d_model=8, n_head=2, d_head=4, d_inner=8)
    hf.FunnelBaseModel(funnel).save_pretrained(tmp_path / "funnel")
    assert type(both(hf.AutoModel, tmp_path / "funnel")[0]) is hf.FunnelBaseModel
    text = WIDTHS | WORDS | {"num_key_value_heads": 2, "cross_attention_layers": [1]}
    vision = {"hidden_size": 16, "intermediate_size": 16, "attention_heads": 2, "image_size": 28}
    vision |= {"num_hidden_layers": 2, "num_global_layers": 1, "vision_output_dim": 32}
    config = hf.MllamaConfig(text_config=text, vision_config=vision | {"intermediate_layers_indices": [0]})
    hf.MllamaForConditionalGeneration(config).save_pretrained(tmp_path / "mllama")
    assert type(both(LM, tmp_path / "mllama", dtype=torch.bfloat16)[0]) is hf.MllamaForCausalLM


def test_a_module_kept_in_float32_is_not_rounded_on_the_way(tmp_path):
    original = saved("t5", tmp_path)
    model = fw.torch.from_pretrained(hf.AutoModelForSeq2SeqLM, tmp_path, dtype=fw.float16)
    kept, cast = (f"encoder.block.0.layer.1.DenseReluDense.{name}.weight" for name in ("wo", "wi"))
    assert torch.equal(model.get_parameter(kept), original.get_parameter(kept))
    assert torch.equal(model.get_parameter(cast), original.get_parameter(cast).half())


@pytest.mark.parametrize("padding", [0, 3])
def test_weights_are_mapped_even_if_misaligned_and_no_random_number_is_drawn(padding, tmp_path):
    saved("llama", tmp_path)
    data = (path := tmp_path / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    path.write_bytes((end - 8 + padding).to_bytes(8, "little") + data[8:end] + b" " * padding + data[end:])
    both(LM, tmp_path, dtype=torch.bfloat16)
    assert_same_step(*both(LM, tmp_path), prompts(0))
    before = torch.get_rng_state()
    model = fw.torch.from_pretrained(LM, tmp_path)
    assert torch.equal(torch.get_rng_state(), before)
    with open("/proc/self/maps") as maps:
        spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if str(tmp_path) in line]
    assert all(any(start <= one.data_ptr() < end for start, end in spans) for one in model.parameters())


def test_a_legacy_checkpoint_gets_its_new_names_and_reports_the_same(tmp_path):
    (model := scramble(hf.BertForPreTraining(hf.BertConfig(**WIDTHS | WORDS)))).config.save_pretrained(tmp_path)
    old = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): tensor
        for name, tensor in model.state_dict().items()
    }
    old["bert.embeddings.position_ids"] = torch.arange(512)[None]
    torch.save(old, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    both(hf.AutoModelForMaskedLM, tmp_path)
    cls = hf.AutoModelForTokenClassification
    _, info = fw.torch.from_pretrained(cls, tmp_path, output_loading_info=True)
    assert info == cls.from_pretrained(tmp_path, output_loading_info=True)[1]
    assert info["missing_keys"] == {"classifier.weight", "classifier.bias"}


@pytest.mark.parametrize("shard_size", ["1GB", "10KB"])
def test_without_a_dtype_in_the_config_that_of_the_first_tensor_counts(shard_size, tmp_path):
    model = scramble(MODELS["llama"][0]()).bfloat16()
    model.lm_head.half()
    model.save_pretrained(tmp_path, max_shard_size=shard_size, variant="mixed")
    edit_json(tmp_path / "config.json", dtype=None)
    assert both(LM, tmp_path, variant="mixed")[0].dtype != torch.float32
    with pytest.raises(ValueError, match=r'no variant "fp16", only \["mixed"\]'):
        fw.torch.from_pretrained(LM, tmp_path, variant="fp16")


def test_the_generation_config_comes_from_its_file_or_from_an_old_config(tmp_path):
    saved("gpt2", folder := tmp_path / "sub")
    edit_json(folder / "generation_config.json", max_length=13)
    ours, theirs = both(LM, tmp_path, subfolder="sub")
    assert ours.generation_config.max_length == 13
    prompt = prompts(0)
    assert torch.equal(ours.generate(**prompt), theirs.generate(**prompt))
    (folder / "generation_config.json").unlink()
    edit_json(folder / "config.json", num_beams=3)
    assert both(LM, folder)[0].generation_config.num_beams == 3


@pytest.mark.parametrize("shard_size", [None, "10KB"])
def test_burnpack_loads_as_the_same_weights_in_safetensors_do(shard_size, tmp_path):
    model = saved("gpt2", tmp_path)
    theirs = LM.from_pretrained(str(tmp_path))
    fw.torch.save_model(model, tmp_path / "model.bpk", max_shard_size=shard_size)
    with pytest.warns(UserWarning, match=r"has both model\.safetensors and model\.bpk"):
        fw.torch.from_pretrained(LM, tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert_same_model(fw.torch.from_pretrained(LM, tmp_path), theirs)


def test_what_the_file_ties_and_the_model_does_not_is_trained_apart(tmp_path):
    model = saved("gpt2", tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    both(LM, tmp_path, dtype=torch.bfloat16)
    untied = fw.torch.from_pretrained(LM, tmp_path, tie_word_embeddings=False)
    assert ties_of(untied)["lm_head.weight"] == ("lm_head.weight",) * 2
    assert torch.equal(untied.lm_head.weight, model.lm_head.weight)


def test_damage_is_found_before_the_model_is_returned(tmp_path):
    model = MODELS["mixtral"][0]()
    model.config.save_pretrained(tmp_path)
    fw.torch.save_model(model, path := tmp_path / "model.bpk")
    flip(path, path.stat().st_size // 2)
    for dtype in (None, torch.bfloat16):
        with pytest.raises(fw.ChecksumError):
            fw.torch.from_pretrained(LM, tmp_path, dtype=dtype)
    unchecked = fw.torch.from_pretrained(LM, tmp_path, verify=False)
    assert not all(map(torch.equal, unchecked.parameters(), model.parameters()))


def test_a_tensor_that_cannot_be_read_is_not_taken_for_a_missing_one(tmp_path):
    (model := MODELS["gpt2"][0]()).config.save_pretrained(tmp_path)
    state, name, sparse = model.state_dict(), "transformer.wpe.weight", torch.eye(2).to_sparse()
    torch.save(state | {name: state[name].to_sparse()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(fw.FormatError, match=r"wpe\.weight.*sparse"):
        fw.torch.from_pretrained(LM, tmp_path)
    torch.save(state | {"transformer.unused": sparse}, tmp_path / "pytorch_model.bin")
    ours, info = fw.torch.from_pretrained(LM, tmp_path, output_loading_info=True)
    assert (info["missing_keys"], info["unexpected_keys"]) == (set(), {"transformer.unused"})
    torch.testing.assert_close(ours.state_dict(), state, rtol=0, atol=0)


def test_a_tensor_that_only_the_index_lists_is_a_missing_one(tmp_path):
    saved("gpt2", tmp_path, max_shard_size="10KB")
    name, index = "transformer.ln_f.bias", json.loads((tmp_path / "model.safetensors.index.json").read_text())
    state = safetensors.torch.load((shard := tmp_path / index["weight_map"][name]).read_bytes())
    del state[name]
    safetensors.torch.save_file(state, shard, {"format": "pt"})
    assert not both(LM, tmp_path)[0].get_parameter(name).any()


@pytest.mark.parametrize("placement", [{"device": "meta"}, {"device_map": {"": "meta"}}, {"device_map": "meta"}])
def test_everything_ends_on_the_device_including_new_heads_and_buffers(placement, tmp_path):
    saved("mixtral", tmp_path)
    model = fw.torch.from_pretrained(hf.AutoModelForSequenceClassification, tmp_path, **placement)
    assert {tensor.device.type for tensor in tensors_of(model).values()} == {"meta"}
    with torch.device("meta"):
        assert fw.torch.from_pretrained(LM, tmp_path).device.type == "meta"


@pytest.mark.parametrize("kind", ["t5", "qwen3-moe", "gpt2"])
def test_the_route_to_a_gpu_gives_the_same_model_in_few_passes(kind, tmp_path, monkeypatch):
    cls, passes, read = type(saved(kind, tmp_path)), [], weights.Weights._load
    monkeypatch.setattr(weights, "has_pipeline", lambda device: True)
    monkeypatch.setattr(weights, "BATCH_BYTES", (tmp_path / "model.safetensors").stat().st_size // 3)
    monkeypatch.setattr(weights.Weights, "_load", lambda *arguments: passes.append(arguments[1]) or read(*arguments))
    both(cls, tmp_path, dtype=torch.float16)
    passes.clear()
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # Racing threads would add a few passes.
    both(cls, tmp_path, dtype=torch.bfloat16)
    assert sorted(name for names in passes for name in names) == sorted(fw.open(tmp_path))
    assert len(passes) <= 8


def test_code_that_comes_with_a_model_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    saved("bert", folder := tmp_path / "model")
    (folder / "own.py").write_text(
        "import transformers\n"
        "class Config(transformers.BertConfig):\n    model_type = 'own'\n"
        "class Model(transformers.BertModel):\n    config_class = Config\n"
    )
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        fw.torch.from_pretrained(hf.AutoModel, folder)
    assert not list((tmp_path / "modules").rglob("own.py"))
    with pytest.warns(UserWarning, match="from_pretrained itself, since it comes with code of its own"):
        model = fw.torch.from_pretrained(hf.AutoModel, folder, trust_remote_code=True, dtype="float16")
    assert (type(model).__name__, model.dtype) == ("Model", torch.float16)


def test_what_only_the_library_can_load_is_passed_on_with_all_its_options(tmp_path, monkeypatch):
    saved("llama", plain := tmp_path / "plain")
    edit_json(shutil.copytree(plain, tmp_path / "quantized") / "config.json", quantization_config={"bits": 4})
    (shutil.copytree(plain, tmp_path / "adapted") / "adapter_config.json").write_text("{}")
    monkeypatch.setattr(LM, "from_pretrained", lambda *arguments, **options: [arguments, options])
    for subfolder, options, reason in [
        ("quantized", {"variant": "a", "dtype": torch.float16}, "it is quantized"),
        ("adapted", {"use_cache": False}, "it has an adapter"),
        ("plain", {"device_map": "auto", "max_memory": {0: "1GB"}}, "device_map= is given"),
        ("plain", {"quantization_config": {"bits": 4}}, "quantization_config= is given"),
    ]:
        with pytest.warns(UserWarning, match=reason):
            passed = fw.torch.from_pretrained(LM, tmp_path, subfolder=subfolder, **options)
        assert passed == [(str(tmp_path),), options | {"subfolder": subfolder, "trust_remote_code": False}]


def test_mistakes_are_named(tmp_path):
    model = saved("bert", tmp_path)
    for cls, options, error, message in [
        (torch.nn.Linear, {}, TypeError, "load_model fills any other module"),
        (model, {}, TypeError, "expected a class"),
        (hf.AutoTokenizer, {}, TypeError, "AutoTokenizer is no model"),
        (hf.AutoModel, {"dtype": "int8"}, TypeError, "floating-point dtype"),
        (hf.AutoModel, {"device": "cpu", "device_map": "cpu"}, ValueError, "leave one out"),
        (hf.AutoModel, {"subfolder": "missing"}, FileNotFoundError, "missing/config.json"),
        (hf.AutoModel, {"revision": "v1"}, ValueError, "no revisions"),
        (hf.AutoModel, {"verify": True, "device_map": "auto"}, ValueError, "checks nothing"),
        (hf.AutoModel, {"vocab_size": 70}, RuntimeError, "ignore_mismatched_sizes"),
    ]:
        with pytest.raises(error, match=message):
            fw.torch.from_pretrained(cls, tmp_path, **options)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(OSError, match=r"no file named model\.safetensors"):
        fw.torch.from_pretrained(hf.AutoModel, tmp_path)
    fw.torch.save_model(model, tmp_path / "model.bpk", layout="burn")
    with pytest.raises(ValueError, match="Burn's layout"):
        fw.torch.from_pretrained(hf.AutoModel, tmp_path)


@pytest.mark.parametrize(
    ("cls", "name", "prefix"),
    [(LM, "distilbert/distilgpt2", "hf://"), (hf.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", "")],
)
def test_a_published_model_is_the_librarys_own(cls, name, prefix):
    ours, theirs = fw.torch.from_pretrained(cls, prefix + name), cls.from_pretrained(name)
    assert_same_model(ours, theirs)
    with torch.no_grad():
        ids = torch.tensor([[101, 2023, 2003, 1037]])
        torch.testing.assert_close(ours(ids)[0], theirs(ids)[0], rtol=1e-5, atol=1e-4)
