"""`fatwood export` on real weights from the Hub, each compared with torch at sizes that were not traced."""

import json

import numpy as np
import PIL.Image
import pytest
import timm
import tokenizers
import torch
import transformers as T
from command import assert_matches, assert_same_tokens, continued, decoded, exported, generated
from sklearn.datasets import load_sample_image

pytestmark = pytest.mark.filterwarnings("default")


@pytest.fixture
def package(tmp_path):
    yield tmp_path / "packaged"
    (tmp_path / "packaged/weights.bpk").unlink(missing_ok=True)  # Pytest keeps the folder, and this file is large.


def encode(package, texts):
    encoded = tokenizers.Tokenizer.from_file(str(package / "tokenizer.json")).encode_batch(texts)
    return [one.ids for one in encoded], [one.attention_mask for one in encoded]


def test_minilm_embeds_raw_text(package):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["Short.", "Dry kindling catches with one match.", "Résumé: naïve café", "", "pine " * 300]
    model = exported(name, package)
    inputs = T.AutoTokenizer.from_pretrained(name)(texts, padding=True, truncation=True, max_length=256)
    ids, mask = torch.tensor(inputs["input_ids"]), torch.tensor(inputs["attention_mask"])
    states = T.AutoModel.from_pretrained(name)(ids, mask).last_hidden_state
    assert_matches(model(*encode(package, texts)), torch.nn.functional.normalize((states * mask[..., None]).sum(1)))


def test_resnet_names_what_a_photo_shows(package):
    name = "timm/resnet18.a1_in1k"
    model, reference = (
        exported(f"hf://{name}", package, "--revision", "main"),
        timm.create_model(f"hf_hub:{name}", True),
    )
    transform = timm.data.create_transform(input_size=(3, 181, 237), crop_pct=1.0)
    photos = [PIL.Image.fromarray(load_sample_image(f"{photo}.jpg")) for photo in ("flower", "china")]
    images = torch.stack(list(map(transform, photos * 2)))
    logits = model(images)
    assert_matches(logits, reference.eval()(images))
    labels = json.loads((package / "labels.json").read_text())
    assert "daisy" in [labels[index] for index in logits[0].topk(5)[1].tolist()]


def test_whisper_decodes_with_its_cache(package):
    name = "openai/whisper-tiny"
    model, reference = exported(name, package), T.WhisperForConditionalGeneration.from_pretrained(name)
    time = np.arange(48_000) / 16_000
    sounds = [np.sin(2 * np.pi * 200 * time * (1 + time)), np.sin(2 * np.pi * 440 * time) * (time % 1 < 0.5), 0 * time]
    sounds.append(sounds[0] + sounds[1])
    features = T.WhisperFeatureExtractor.from_pretrained(package)(sounds, sampling_rate=16_000, return_tensors="pt")
    tokenizer = tokenizers.Tokenizer.from_file(str(package / "tokenizer.json"))
    prompt = [[tokenizer.token_to_id(f"<|{word}|>") for word in ("startoftranscript", "en", "transcribe")]] * 4
    found = decoded(model, prompt, 12, model.encode(features.input_features))

    # Torch has no cache here, and reads all that was decoded at once.
    ids = torch.cat([torch.tensor(prompt), found.argmax(-1).torch()[:, :-1]], 1)
    with torch.no_grad():
        assert_same_tokens(found, reference(features.input_features, decoder_input_ids=ids).logits[:, 2:])


def test_a_language_model_generates_with_its_cache(package):
    name = "distilbert/distilgpt2"
    model, reference = exported(name, package), T.AutoModelForCausalLM.from_pretrained(name)
    texts = ["Pine", "The best way to light a fire in the rain is to", "Once upon a time,", "1, 2, 3,"]
    tokenizer = T.AutoTokenizer.from_pretrained(name, padding_side="left", pad_token="<|endoftext|>")
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    expected = generated(reference, 20, **inputs, pad_token_id=tokenizer.pad_token_id)
    assert_same_tokens(continued(model, *encode(package, texts), 20), expected)
    assert (package / "weights.bpk").stat().st_size < 4.01 * reference.num_parameters()  # The tie is stored once.
