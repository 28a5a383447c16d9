"""`fatwood export` on tiny models in local folders, each compared with torch at sizes that were not traced."""

import json

import pytest
import timm
import tokenizers
import torch
import transformers as T
from command import assert_matches, assert_same_tokens, continued, decoded, exported, generated, imported

import fatwood as fw
from fatwood._cli import main

pytestmark = pytest.mark.filterwarnings("default")

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
TEXT = {"vocab_size": 100, **SMALL}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"dry pine burns well and wet oak does not".split()]


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def package(tmp_path):
    return tmp_path / "packaged"


@pytest.fixture
def fail(capsys):
    def fail(*arguments, code):
        capsys.readouterr()
        assert main(["export", *map(str, arguments)]) == code
        return capsys.readouterr().err

    return fail


def saved(model, folder):
    model.save_pretrained(folder)
    return model.eval()


def saved_bert(cls, folder, **options):
    """A BERT whose tokenizer.json pads and cuts to a fixed length, as many on the Hub do."""
    tokenizer = T.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
    tokenizer.save_pretrained(folder)
    tokenizer.backend_tokenizer.enable_padding(length=5)
    tokenizer.backend_tokenizer.enable_truncation(5)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    return saved(cls(T.BertConfig(**TEXT, **options)), folder)


def as_sentence_model(folder, pooling, *steps):
    modules = [{"path": step, "type": f"sentence_transformers.models.{step}"} for step in steps]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": False, pooling: True}))


def text(batch, length, side="right"):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length - 4 :] = 0
    return {
        "input_ids": torch.randint(5, 99, (batch, length)),
        "attention_mask": mask.flip(1) if side == "left" else mask,
    }


def test_a_classifier_answers_from_raw_text_with_the_files_and_the_calls_that_are_printed(source, package, capsys):
    reference = saved_bert(T.BertForSequenceClassification, source, id2label={0: "wet", 1: "dry"})
    model = exported(source, package)
    assert json.loads((package / "labels.json").read_text()) == ["wet", "dry"]
    assert (package / "config.json").read_bytes() == (source / "config.json").read_bytes()

    first, second = ["dry pine burns well", "oak"] * 2, ["and wet oak does not", "burns"] * 2
    encoded = tokenizers.Tokenizer.from_file(str(package / "tokenizer.json")).encode_batch(
        list(zip(first, second, strict=True))
    )
    names = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    scope = {name: [getattr(one, field) for one in encoded] for name, field in names.items()}
    inputs = T.AutoTokenizer.from_pretrained(source)(first, second, padding=True, return_tensors="pt")
    assert scope == {name: inputs[name].tolist() for name in names}

    report, _, usage = capsys.readouterr().out.partition("import packaged\nmodel = packaged.load()\n")
    assert "differs from torch by at most" in report
    assert "int64 [batch, length], optional" in usage
    exec(usage, scope := {**scope, "model": model})
    assert_matches(scope["result"].logits, reference(**inputs).logits)
    del inputs["token_type_ids"]
    assert_matches(model(scope["input_ids"], scope["attention_mask"]).logits, reference(**inputs).logits)


@pytest.mark.parametrize(
    ("pooling", "steps", "pool"),
    [
        ("pooling_mode_cls_token", ["Normalize"], lambda states: states[0] / states[0].norm()),
        ("pooling_mode_max_tokens", [], lambda states: states.amax(0)),
        ("pooling_mode_lasttoken", [], lambda states: states[-1]),
    ],
)
def test_a_model_of_sentence_transformers_gives_its_vectors(pooling, steps, pool, source, package):
    reference = saved_bert(T.BertModel, source)
    as_sentence_model(source, pooling, "Transformer", "Pooling", *steps)
    model, inputs = exported(source, package), text(4, 11)
    unpadded = [ids[mask == 1][None] for ids, mask in zip(*inputs.values(), strict=True)]
    assert_matches(model(**inputs), torch.stack([pool(reference(ids)[0][0]) for ids in unpadded]))
    assert len(tokenizers.Tokenizer.from_file(str(package / "tokenizer.json")).encode("oak " * 20)) == 8


def test_a_task_leaves_out_the_head_and_the_pooler_that_has_no_weights(source, package, capsys):
    reference = saved_bert(T.BertForMaskedLM, source)
    model, inputs = exported(source, package, "--task", "feature-extraction", "--dtype", "bf16", "--json"), text(4, 11)
    assert {parameter.dtype for parameter in model.parameters()} == {fw.bfloat16}
    assert_matches(model(**inputs).last_hidden_state, reference.bert(**inputs).last_hidden_state, 2e-2)
    report = json.loads(capsys.readouterr().out)
    assert report["methods"]["forward"]["results"] == ["last_hidden_state"]
    assert report["nbytes"] == (package / "weights.bpk").stat().st_size < 0.6 * report["original_nbytes"]
    assert "tokenizer.json" in report["files"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: T.GPT2LMHeadModel(T.GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=4, initializer_range=0.3)),
        lambda: T.MistralForCausalLM(T.MistralConfig(num_key_value_heads=2, sliding_window=16, **TEXT)),
    ],
    ids=["gpt2", "sliding window"],
)
def test_a_language_model_continues_padded_prompts_with_its_cache(build, source, package):
    reference = saved(build(), source)
    model, inputs = exported(source, package), text(4, 10, "left")
    assert_same_tokens(continued(model, *inputs.values(), 12), generated(reference, 12, **inputs, pad_token_id=0))

    ids = inputs["input_ids"][1:2]
    cache = model(ids[:, :4], torch.ones_like(ids[:, :4])).cache
    assert_matches(model(ids[:, 4:], torch.ones_like(ids), cache=cache).logits, reference(ids).logits[:, 4:])


def test_an_encoder_decoder_has_encode_and_decode(source, package):
    config = T.T5Config(
        vocab_size=100, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, decoder_start_token_id=0
    )
    reference = saved(T.T5ForConditionalGeneration(config), source)
    model, inputs = exported(source, package), text(4, 11)
    found = decoded(model, [[0]] * 4, 9, model.encode(**inputs), inputs["attention_mask"])
    assert_same_tokens(found, generated(reference, 9, **inputs))


def test_a_convolutional_model_takes_images_of_any_size(source, package):
    config = T.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    reference, images = saved(T.ResNetForImageClassification(config), source), torch.randn(4, 3, 45, 70)
    (source / "preprocessor_config.json").write_text('{"size": 32}')
    assert_matches(exported(source, package)(images).logits, reference(images).logits)
    assert (package / "preprocessor_config.json").read_text() == '{"size": 32}'


def test_a_model_for_one_size_of_image_says_so(source, package, capsys):
    reference = saved(T.ViTForImageClassification(T.ViTConfig(image_size=32, patch_size=8, **SMALL)), source)
    model, images = exported(source, package), torch.randn(5, 3, 32, 32)
    assert "float32 [batch, 3, 32, 32]" in capsys.readouterr().out
    assert_matches(model(images).logits, reference(images).logits)
    with pytest.raises(ValueError, match=r"shape \[any, 3, 32, 32\]"):
        model(torch.randn(1, 3, 40, 40))


def test_a_model_of_timm_gives_features(source, package):
    reference, images = timm.create_model("test_resnet").eval(), torch.randn(4, 3, 45, 70)
    timm.models.save_for_hf(reference, source, safe_serialization=True)
    model = exported(source, package, "--task", "feature-extraction")
    assert_matches(model(images), reference.forward_head(reference.forward_features(images), pre_logits=True))
    assert not (package / "labels.json").exists()


def test_a_model_of_texts_and_images_has_a_method_for_each(source, package):
    texts, vision = {"eos_token_id": 3, "bos_token_id": 1, **TEXT}, {"image_size": 32, "patch_size": 8, **SMALL}
    reference = saved(T.CLIPModel(T.CLIPConfig(text_config=texts, vision_config=vision, projection_dim=16)), source)
    model, inputs, images = exported(source, package), text(4, 11), torch.randn(5, 3, 32, 32)
    inputs["input_ids"][:, 5] = 3
    assert_matches(model.get_text_features(**inputs).pooler_output, reference.get_text_features(**inputs).pooler_output)
    assert_matches(model.get_image_features(images).pooler_output, reference.get_image_features(images).pooler_output)


def test_an_audio_encoder_takes_sound_of_any_length(source, package):
    convolutions = {"conv_dim": (16,) * 3, "conv_stride": (5, 4, 4), "conv_kernel": (10, 4, 4)}
    config = T.Wav2Vec2Config(**convolutions, num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=4, **TEXT)
    reference, sound = saved(T.Wav2Vec2ForCTC(config), source), torch.randn(3, 2345)
    assert_matches(exported(source, package)(sound).logits, reference(sound).logits)


@pytest.mark.parametrize("taken", ["model.py", "tokenizer.json"])
def test_no_file_is_replaced_without_overwrite(taken, source, package, fail):
    saved_bert(T.BertModel, source)
    package.mkdir()
    (package / taken).write_text("mine")
    assert f"{taken}: File exists; pass --overwrite" in fail(source, package, code=4)
    assert [(file.name, file.read_text()) for file in package.iterdir()] == [(taken, "mine")]


def test_overwrite_replaces_the_package_and_keeps_other_files(source, package):
    saved_bert(T.BertModel, source)
    package.mkdir()
    for file in ("model.py", "tokenizer.json", "notes.txt"):
        (package / file).write_text("mine")
    exported(source, package, "--overwrite")
    assert [file.name for file in package.iterdir() if file.is_file() and file.read_bytes() == b"mine"] == ["notes.txt"]
    assert imported(package)(**text(1, 5)).pooler_output.shape == (1, 32)


def test_weights_that_would_be_random_are_refused(source, package, fail):
    saved_bert(T.BertModel, source)
    message = fail(source, package, "--task", "BertForTokenClassification", code=1)
    assert "lacks 2 of the weights of BertForTokenClassification, such as classifier.bias" in message
    assert not package.exists()


def test_a_models_own_code_is_never_run(source, package, fail):
    source.mkdir()
    (source / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}')
    (source / "mine.py").write_text(f"open({str(source / 'ran')!r}, 'w')")
    assert "comes with code of its own" in fail(source, package, code=1)
    assert not (source / "ran").exists()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: T.PatchTSTModel(T.PatchTSTConfig(d_model=8, ffn_dim=8)), "PatchTSTModel: it takes past_values"),
        (lambda: T.MambaForCausalLM(T.MambaConfig(**TEXT)), "MambaForCausalLM: its state between tokens"),
    ],
    ids=["time series", "recurrent"],
)
def test_an_unknown_kind_points_to_python(build, reason, source, package, fail):
    saved(build(), source)
    message = fail(source, package, code=1)
    assert f"how to call {reason}" in message
    assert "fatwood.torch.export" in message


def test_a_step_of_sentence_transformers_is_never_left_out(source, package, fail):
    saved_bert(T.BertModel, source)
    as_sentence_model(source, "pooling_mode_cls_token", "Transformer", "Pooling", "Dense")
    assert "has the steps Transformer, Pooling, Dense" in fail(source, package, code=1)


@pytest.mark.parametrize(
    ("config", "options", "code", "message"),
    [
        (None, [], 2, "has no config.json"),
        ("{", [], 3, "is not JSON"),
        ("[]", [], 3, "is not a JSON object"),
        ('{"model_type": "later"}', [], 1, "is of the type 'later', which transformers"),
        ('{"model_type": "bert", "quantization_config": {"bits": 4}}', [], 1, "is quantized"),
        ('{"model_type": "bert"}', ["--task", "guess"], 2, "one of sentence-similarity, feature-extraction"),
        ('{"model_type": "bert"}', ["--revision", "main"], 2, "has no revisions"),
        ('{"model_type": "bert"}', [], 4, "model.safetensors"),
    ],
)
def test_a_source_that_cannot_be_loaded_says_why(config, options, code, message, source, package, fail):
    source.mkdir()
    if config:
        (source / "config.json").write_text(config)
    assert message in fail(source, package, *options, code=code)


def test_wrong_paths_are_refused_before_anything_is_loaded(source, package, tmp_path, fail):
    assert "No such file or directory" in fail(source, package, code=4)
    assert "cannot import 'my-model'" in fail(source, tmp_path / "my-model", code=2)
    assert "not from s3://" in fail("s3://bucket/model", package, code=2)
    assert "names a revision already" in fail("owner/model@v1", package, "--revision", "v2", code=2)


def test_quantize_shrinks_the_weights_and_reports_the_change(source, package, capsys):
    reference, inputs = saved_bert(T.BertModel, source), text(4, 11)
    model = exported(source, package, "--quantize", "8")
    assert_matches(model(**inputs).last_hidden_state, reference(**inputs).last_hidden_state, 5e-2)
    assert (package / "weights.bpk").stat().st_size < 0.5 * (source / "model.safetensors").stat().st_size
    assert "result['last_hidden_state']: by up to" in capsys.readouterr().out
