//! What the name of a file in a folder says about it, by the conventions of the libraries that save models.

use super::names::{split_index, without_generation};
use crate::Format;
use crate::prelude::*;

/// What transformers, diffusers, timm, sentence-transformers and we call a whole model.
const MODELS: [&str; 3] = ["model", "pytorch_model", "diffusion_pytorch_model"];
/// What Meta, Mistral and open_clip call one. It is often published beside a copy under one of [`MODELS`].
const ORIGINALS: [&str; 3] = [CONSOLIDATED, "open_clip_model", "open_clip_pytorch_model"];
/// Meta's name, which is followed by the number of a rank: `consolidated.00.pth`.
const CONSOLIDATED: &str = "consolidated";
/// What trainers and exporters save beside a model. A number may follow.
const SIDE_FILES: [&str; 10] = [
    "args",
    "common",
    "custom_checkpoint",
    "openvino_model",
    "random_states",
    "sampler",
    "scaler",
    "tokenizer",
    "trainer_state",
    "training_args",
];
/// Words that mark the state of training, unless the name also mentions the model.
const TRAINING_WORDS: [&str; 4] = ["optim", "optimizer", "rng", "scheduler"];

/// Extensions that say nothing of the format, and under which torch's files are found too.
const GENERAL_EXTENSIONS: [&str; 3] = ["tar", "pkl", "pickle"];

/// The formats that a model is exported to, often beside its checkpoint.
const EXPORTS: [Format; 2] = [Format::Gguf, Format::Onnx];

/// A file with the extension of a format that we read, or an index of such files.
pub(super) struct Candidate<'a> {
    pub file: &'a str,
    /// The checkpoint that it belongs to, such as `model.fp16`: no extension, and no numbers of a shard.
    pub name: String,
    pub format: Format,
    pub form: Form,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Whole,
    Index,
    Shard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A conventional name of a model.
    Model,
    /// The same in another precision, or with or without averaging: `model.fp16`, `model.non_ema`.
    Variant,
    /// The part of a model that one process saved.
    Rank,
    /// Something that is saved beside a model, such as an optimizer's state.
    Side,
    /// Any other name, an adapter's among them.
    Other,
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

fn is_precision(word: &str) -> bool {
    ["fp", "bf", "int"].iter().any(|kind| word.strip_prefix(kind).is_some_and(is_number))
}

fn is_model(name: &str) -> bool {
    MODELS.contains(&name) || ORIGINALS.contains(&name)
}

/// The name of the checkpoint, if `stem` is that of a shard. A variant may come before or after the numbers.
fn name_of_shard(stem: &str) -> Option<String> {
    let (before, after) = stem.rsplit_once("-of-").or_else(|| stem.rsplit_once("_of_"))?;
    let (name, number) = before.rsplit_once(['-', '_'])?;
    let (count, variant) = after.split_at(after.find('.').unwrap_or(after.len()));
    // Fewer digits under another name may count something else, as in `fold-1-of-5`.
    let is_shard = is_number(number) && is_number(count) && (number.len() >= 5 || is_model(name));
    is_shard.then(|| [without_generation(name), variant].concat())
}

/// The stem of what may be one of torch's files under a general extension, as in `best.pth.tar` and `model.pkl`.
fn torch_stem<'a>(stem: &'a str, extension: &str) -> Option<(&'a str, Format)> {
    let inner = stem.rsplit_once('.').filter(|(_, inner)| Format::of_extension(inner) == Some(Format::PyTorch));
    let is_telling =
        is_model(stem) || ["checkpoint", "weights", "state_dict"].iter().any(|word| stem.starts_with(word));
    let stem = inner.map(|(stem, _)| stem).or(is_telling.then_some(stem))?;
    GENERAL_EXTENSIONS.contains(&extension).then_some((stem, Format::PyTorch))
}

fn role_of(name: &str) -> Role {
    if is_model(name) {
        return Role::Model;
    }
    let variant = name.split_once('.').filter(|(base, _)| is_model(base)).map(|(_, variant)| variant);
    let text = variant.unwrap_or(name).to_ascii_lowercase();
    let words: Vec<_> = text.split(|letter: char| !letter.is_ascii_alphanumeric()).collect();
    let has = |wanted: &str| words.iter().any(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()) == wanted);
    let has_rank = words.iter().any(|word| word.strip_prefix("rank").is_some_and(is_number))
        || words.windows(2).any(|pair| pair[0] == "rank" && is_number(pair[1]));
    let unnumbered = text.trim_end_matches(|letter: char| letter.is_ascii_digit() || "_-.".contains(letter));
    match variant {
        _ if SIDE_FILES.contains(&unnumbered) || (TRAINING_WORDS.into_iter().any(has) && !has("model")) => Role::Side,
        // An adapter's rank is that of its matrices.
        _ if has_rank && !has("lora") && !has("adapter") => Role::Rank,
        Some(number) if is_number(number) && name.starts_with(CONSOLIDATED) => Role::Rank,
        // Any other word may mark a part, as in `model.lora` or `model.vae`.
        Some(_) if words.iter().all(|word| is_precision(word) || ["ema", "non"].contains(word)) => Role::Variant,
        Some(_) | None => Role::Other,
    }
}

impl<'a> Candidate<'a> {
    /// It passes over [exports](Self::parse_export), which never count against a checkpoint of the same model.
    pub fn parse(file: &'a str) -> Option<Self> {
        Self::parse_any(file).filter(|found| !EXPORTS.contains(&found.format))
    }

    /// A GGUF or ONNX model, or a part of one.
    pub fn parse_export(file: &'a str) -> Option<Self> {
        Self::parse_any(file).filter(|found| EXPORTS.contains(&found.format) && found.form != Form::Index)
    }

    fn parse_any(file: &'a str) -> Option<Self> {
        let index = split_index(file);
        let (stem, extension) = index.map_or(file, |(whole, _)| whole).rsplit_once('.')?;
        let known = Format::of_extension(extension).map(|format| (stem, format));
        let (stem, format) = known.or_else(|| torch_stem(stem, extension)).filter(|_| !file.starts_with('.'))?;
        let (name, form) = match index {
            Some((_, "")) => (stem.into(), Form::Index),
            Some((_, variant)) => (format!("{stem}.{variant}"), Form::Index),
            None => name_of_shard(stem).map_or_else(|| (stem.into(), Form::Whole), |name| (name, Form::Shard)),
        };
        let role = match role_of(&name) {
            // A single array is no model.
            _ if format == Format::Npy => Role::Side,
            // Under such an extension, it may as well be another library's model.
            Role::Model | Role::Variant if known.is_none() => Role::Other,
            role @ (Role::Model | Role::Variant | Role::Rank | Role::Side | Role::Other) => role,
        };
        Some(Self { file, name, format, form, role })
    }

    /// What follows the first dot of its name.
    pub fn variant(&self) -> &str {
        self.name.split_once('.').map_or("", |(_, variant)| variant)
    }

    /// Whether it is a model under a conventional name, or any variant of one.
    pub fn has_model_name(&self) -> bool {
        self.name.split('.').next().is_some_and(is_model)
    }

    /// Its name without the precision that it ends in, such as `.fp16`.
    pub fn without_precision(&self) -> Option<&str> {
        let (plain, precision) = self.name.rsplit_once('.')?;
        is_precision(precision).then_some(plain)
    }

    /// The number of its rank, if it is named as Meta does.
    pub fn consolidated_rank(&self) -> Option<u32> {
        self.name.strip_prefix(CONSOLIDATED)?.strip_prefix('.')?.parse().ok()
    }

    /// Whether a folder with nothing else may open as it. A side file may only in a format that no trainer leaves.
    pub fn can_stand_for_folder(&self) -> bool {
        self.role != Role::Side || matches!(self.format, Format::Burnpack | Format::Npy)
    }

    pub fn has_general_extension(&self) -> bool {
        self.file.rsplit_once('.').is_some_and(|(_, extension)| GENERAL_EXTENSIONS.contains(&extension))
    }

    pub fn is_read_only(&self) -> bool {
        !self.format.is_written()
    }

    /// Among copies of one model, the lowest is opened.
    pub fn preference(&self) -> (bool, bool) {
        (self.is_read_only(), ORIGINALS.iter().any(|original| self.name.starts_with(original)))
    }
}

/// The candidates among `files`, sorted, without the indices that a file hides and the shards that have an index.
pub(super) fn checkpoints(files: &[String]) -> Vec<Candidate<'_>> {
    let mut all: Vec<_> = files.iter().filter_map(|file| Candidate::parse(file)).collect();
    all.sort_unstable_by_key(|found| found.file);
    let of_form = |form| all.iter().filter(move |found| found.form == form);
    let keys = |form| of_form(form).map(|found| (found.name.clone(), found.format.name())).collect::<HashSet<_>>();
    let (wholes, indices, shards) = (keys(Form::Whole), keys(Form::Index), keys(Form::Shard));
    // An index without shards of its own name may have been renamed, and list those of any other.
    let renamed: HashSet<_> = indices.difference(&shards).map(|(_, format)| *format).collect();
    all.retain(|found| {
        let key = (found.name.clone(), found.format.name());
        match found.form {
            Form::Whole => true,
            Form::Index => !wholes.contains(&key),
            Form::Shard => !wholes.contains(&key) && !indices.contains(&key) && !renamed.contains(key.1),
        }
    });
    // The first rank holds the whole model if there is no other.
    if all.iter().filter_map(Candidate::consolidated_rank).all(|rank| rank == 0) {
        all.iter_mut().filter(|found| found.consolidated_rank().is_some()).for_each(|found| found.role = Role::Model);
    }
    all
}
