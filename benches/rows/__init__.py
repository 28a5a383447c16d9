"""Every row, by the name that `--only` takes. To add one, write a function from a `Workspace` to a `Row`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benches.harness import Row
from benches.rows import (
    cold,
    drop_in,
    exported,
    forward,
    fresh,
    imports,
    load,
    pretrained,
    ranks,
    runtimes,
    save,
    small,
    start,
    training,
    transpose,
)
from benches.workspace import SUFFIXES, Dataset, Workspace

# Each of these gives three rows: every library on its own format, all on a .safetensors file, and all on a .pt file.
LOADS: dict[str, tuple[Callable[[Dataset], Row], str]] = {
    "views": (load.views, "gpt2"),
    "owned": (load.owned, "gpt2"),
    "bf16": (load.bf16, "gpt2"),
    "cold": (cold.touch_every_page, "gpt2"),
    "small-one": (small.read_one, "small"),
    "small-load": (small.load_all, "small"),
}


def _loading(name: str, writer: str | None, workspace: Workspace) -> Row:
    make, dataset = LOADS[name]
    data: Dataset = getattr(workspace, dataset)
    if writer is None:
        return make(data)
    row = make(data.in_format_of(writer))
    return replace(row, title=f"{SUFFIXES[writer]}: {row.title}")


Rows = dict[str, Callable[[Workspace], Row]]

OWN_FORMATS: Rows = {
    **{name: partial(_loading, name, None) for name in LOADS},
    "save": save.buffered,
    "save-fsync": save.durable,
    "small-save": save.small,
    "async": save.in_the_background,
    "transpose": transpose.materialize,
    "import": imports.fresh_process,
}
FRESH: Rows = {f"fresh-{name}": partial(fresh.row, name) for name in fresh.LOADS}
OTHER_FORMATS: Rows = {
    **{f"safetensors-{name}": partial(_loading, name, "safetensors") for name in LOADS},
    **{f"pt-{name}": partial(_loading, name, "torch") for name in LOADS},
}
TRAINING: Rows = {
    "training-save": partial(training.save, durable=False),
    "training-save-fsync": partial(training.save, durable=True),
    "training-load": partial(training.load, old=False),
    "training-load-pt": partial(training.load, old=True),
}
DROP_IN: Rows = {f"drop-in-{name}": row for name, row in drop_in.ROWS.items()}
PRETRAINED: Rows = {f"pretrained-{name}": partial(pretrained.first_output, name) for name in pretrained.CASES}
DISTRIBUTED: Rows = {
    "ranks-save": partial(ranks.save, durable=False),
    "ranks-save-fsync": partial(ranks.save, durable=True),
    "ranks-load": ranks.load,
}
MODELS: Rows = {
    "start": start.first_embedding,
    "minilm-16": forward.one_sentence,
    "minilm-1024": forward.batch,
    "resnet": forward.one_image,
    "smollm": forward.next_token,
}
EXPORTED: Rows = {
    "exported-wheel": exported.first_answer_from_text,
    "exported-start": exported.first_embedding,
    "exported-16": partial(exported.warm, 1, 16),
    "exported-1024": partial(exported.warm, 8, 128),
}
RUNTIMES: Rows = {
    **{
        f"run-minilm{'-int8' if bits else ''}-{sentences * length}": partial(
            runtimes.network,
            "MINILM",
            f"MiniLM, {'int8' if bits else 'float32'}, {sentences} x {length} tokens",
            tokens=(sentences, length),
            quantize=bits,
        )
        for bits in (None, 8)
        for sentences, length in ((1, 16), (1, 128), (8, 128))
    },
    "run-resnet": partial(runtimes.network, "RESNET", "ResNet-18, one image"),
    "run-mobilenet": partial(runtimes.network, "MOBILENET", "MobileNetV3-Large, one image"),
    "run-unet": partial(runtimes.network, "UNET", "U-Net, one image"),
    "run-lstm": partial(runtimes.network, "LSTM", "LSTM, 100 tokens"),
    "run-smollm-8": partial(runtimes.decoding, 8),
    "run-smollm-4": partial(runtimes.decoding, 4),
}

# The report has one table for each, under the same heading as in docs/benchmarks.md.
SECTIONS = {
    "Loading and saving": OWN_FORMATS,
    "A process's first load": FRESH,
    "Other formats": OTHER_FORMATS,
    "Training checkpoints": TRAINING,
    "In place of safetensors": DROP_IN,
    "In place of from_pretrained": PRETRAINED,
    "Distributed checkpoints": DISTRIBUTED,
    "Running models": MODELS,
    "Exported models": EXPORTED,
    "Beside other runtimes": RUNTIMES,
}
ROWS: Rows = {name: row for section in SECTIONS.values() for name, row in section.items()}
