"""Well-known architectures at a tiny size, with random weights. Each has a call for a scale of 0, 1 and 2."""

import timm
import torch
import torchvision
import transformers as hf
from torch import nn

WIDTHS = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 4, "num_hidden_layers": 3}
WORDS = {"vocab_size": 60, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BOTH_SIDES = {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 40}.items()
}


def tokens(scale, lengths=(9, 14, 21)):
    return torch.randint(3, 60, (scale + 2, lengths[scale]))


def sentences(scale):
    ids = tokens(scale)
    return {
        "input_ids": ids,
        "attention_mask": (torch.arange(ids.shape[1]) < 6 + 4 * torch.arange(len(ids))[:, None]).long(),
    }


def prompts(scale):
    return sentences(scale) | {"use_cache": False}


def pictures(*sizes, key="pixel_values"):
    return lambda scale: {key: torch.randn(scale + 1, 3, *sizes[scale % len(sizes)])}


SQUARE = pictures((32, 32))
ANY_SIZE = ((64, 64), (96, 128), (160, 96))


def transformer(kind, auto=hf.AutoModel, **options):
    return lambda: auto.from_config(hf.AutoConfig.for_model(kind, **options))


def text_model(kind, auto=hf.AutoModel, **options):
    return transformer(kind, auto, **WIDTHS | WORDS | options)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(60, 8)
        self.both_ways = nn.LSTM(8, 6, num_layers=2, bidirectional=True, batch_first=True)
        self.summary = nn.GRU(12, 10, batch_first=True)
        self.step = nn.LSTMCell(10, 4)
        self.dropout = nn.Dropout(inplace=True)

    def forward(self, ids):
        sequence, _ = self.both_ways(self.dropout(self.words(ids).masked_fill_(ids[..., None] < 9, 0)))
        return sequence.unflatten(2, (2, 6)).log_softmax(3), self.step(self.summary(sequence)[1].squeeze(0))


class Hourglass(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 6, 4, 2, 1), nn.InstanceNorm2d(6, affine=True), nn.SiLU(inplace=True))
        self.up = nn.ConvTranspose2d(6, 4, 4, 2, 1)
        self.volume = nn.Conv3d(1, 2, 3, padding=1)

    def forward(self, image):
        small = self.down(nn.functional.pad(image, (1, 1, 1, 1), mode="reflect")[..., 2:, 2:])
        modes = ("nearest", "bilinear", "bicubic")
        wide = [nn.functional.interpolate(small, size=image.shape[2:], mode=mode) for mode in modes]
        return self.volume(torch.cat([self.up(small), *wide], dim=1).unsqueeze(1))


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(60, 16)
        self.core = nn.Transformer(16, 2, 2, 2, 24, batch_first=True)

    def forward(self, input_ids, attention_mask, target):
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        padding = attention_mask == 0
        source, target = self.words(input_ids), self.words(target)
        return self.core(source, target, tgt_mask=mask, src_key_padding_mask=padding, memory_key_padding_mask=padding)


def with_targets(key, base=sentences):
    return lambda scale: base(scale) | {key: tokens(scale, (3, 5, 8))}


LM, CLASSIFIER = hf.AutoModelForCausalLM, hf.AutoModelForImageClassification
STAGES = {"depths": [1, 2, 1, 1], "hidden_sizes": [8, 8, 16, 24]}
RELATIVE = {"relative_attention": True, "position_buckets": 6, "pos_att_type": ["c2p", "p2c"], "share_att_key": True}
SPEECH = {"conv_dim": [8, 8], "conv_kernel": [8, 3], "conv_stride": [4, 2], "num_conv_pos_embedding_groups": 2}
PATCHES = WIDTHS | {"image_size": 32, "patch_size": 8}

ARCHITECTURES = {
    "bert": (text_model("bert"), sentences),
    "albert": (text_model("albert", embedding_size=8), sentences),
    "distilbert": (text_model("distilbert", hf.AutoModelForSequenceClassification, hidden_dim=40), sentences),
    "roberta": (text_model("roberta"), sentences),
    "mpnet": (text_model("mpnet"), sentences),
    "deberta": (text_model("deberta-v2", **RELATIVE), sentences),
    "modernbert": (text_model("modernbert", cls_token_id=1, sep_token_id=2, local_attention=6), sentences),
    "gpt2": (transformer("gpt2", LM, n_embd=24, n_head=4, n_layer=3, **WORDS), prompts),
    "llama": (text_model("llama", LM, num_key_value_heads=2), prompts),
    "qwen3": (text_model("qwen3", LM, num_key_value_heads=1, head_dim=4), prompts),
    "mixtral": (text_model("mixtral", LM, num_key_value_heads=4, num_local_experts=6), prompts),
    "t5": (
        transformer("t5", hf.AutoModelForSeq2SeqLM, d_model=24, d_kv=6, d_ff=40, num_layers=3, num_heads=2, **WORDS),
        with_targets("decoder_input_ids", prompts),
    ),
    "whisper": (
        transformer("whisper", d_model=24, max_source_positions=20, decoder_start_token_id=1, **BOTH_SIDES, **WORDS),
        with_targets(
            "decoder_input_ids", lambda scale: {"input_features": torch.randn(scale + 2, 80, 40), "use_cache": False}
        ),
    ),
    "wav2vec2": (
        text_model("wav2vec2", hf.AutoModelForCTC, num_conv_pos_embeddings=8, **SPEECH),
        lambda scale: {"input_values": torch.randn(scale + 1, 300 + 77 * scale**2)},
    ),
    "vit": (transformer("vit", CLASSIFIER, **PATCHES), SQUARE),
    "dinov2": (transformer("dinov2", **PATCHES), pictures((24, 40), (48, 56), (80, 16))),
    "clip": (
        transformer("clip", text_config=WIDTHS | WORDS, vision_config=PATCHES, projection_dim=8),
        lambda scale: sentences(scale) | SQUARE(scale),
    ),
    "swin": (
        transformer("swin", CLASSIFIER, image_size=32, embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=2),
        SQUARE,
    ),
    "convnext": (transformer("convnext", CLASSIFIER, layer_scale_init_value=1.0, **STAGES), pictures(*ANY_SIZE)),
    "segformer": (
        transformer("segformer", hf.AutoModelForSemanticSegmentation, num_attention_heads=[1, 1, 2, 2], **STAGES),
        pictures(*ANY_SIZE),
    ),
    "detr": (
        transformer(
            "detr",
            hf.AutoModelForObjectDetection,
            backbone_config=hf.ResNetConfig(embedding_size=8, out_features=["stage4"], **STAGES),
            d_model=24,
            num_queries=5,
            **BOTH_SIDES,
        ),
        pictures(*ANY_SIZE),
    ),
    "resnet": (lambda: timm.create_model("test_resnet"), pictures(*ANY_SIZE, key="x")),
    "efficientnet": (
        lambda: timm.create_model("test_efficientnet", pad_type="same"),
        pictures((64, 64), (96, 128), (75, 90), key="x"),
    ),
    "mobilenet": (
        lambda: torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
        pictures(*ANY_SIZE, key="input"),
    ),
    "recurrent": (Recurrent, lambda scale: {"ids": tokens(scale)}),
    "hourglass": (Hourglass, pictures((8, 12), (12, 20), (18, 10), key="image")),
    "translator": (Translator, with_targets("target")),
}
