//! A model that is split among several GGUF files, such as `model-00001-of-00003.gguf`. Any of them stands for all.

use std::sync::Arc;

use super::parse::{Parsed, parse};
use crate::error::{Error, Remedy, Result, bail, err};
use crate::formats::common::head::check_count;
use crate::formats::{Format, Index};
use crate::io::{Folder, Source};
use crate::limits::MAX_SHARDS;
use crate::parallel;

/// What a part says of the whole.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Split {
    /// Its own, from zero.
    position: usize,
    parts: usize,
    tensors: Option<usize>,
}

impl Split {
    /// Takes these keys out of the scalars of `file`, since they describe the file and not the model.
    fn take_from(file: &mut Parsed) -> Result<Option<Self>> {
        let [position, parts, tensors] = ["split.no", "split.count", "split.tensors.count"].map(|key| {
            let number = file.index.labels.scalars.remove(key)?.truncated();
            Some(number.and_then(|number| usize::try_from(number).ok()).unwrap_or(usize::MAX))
        });
        // A file that was merged from parts counts zero.
        let Some(parts) = parts.filter(|&parts| parts > 1) else { return Ok(None) };
        check_count(parts, MAX_SHARDS, "parts")?;
        match position.filter(|&position| position < parts) {
            Some(position) => Ok(Some(Self { position, parts, tensors })),
            None => bail!(Format, "it is one of {parts} parts, but does not say which"),
        }
    }

    /// What follows the model's name in that of the part at `position`.
    fn suffix(self, position: usize) -> String {
        format!("-{:05}-of-{:05}.gguf", position + 1, self.parts)
    }
}

pub(super) fn read_index(source: &Arc<Source>, folder: Option<&dyn Folder>) -> Result<Index> {
    let mut file = parse(source)?;
    let Some(split) = Split::take_from(&mut file)? else { return file.finish(None) };
    let (name, suffix) =
        (source.path().file_name().unwrap_or_default().to_string_lossy(), split.suffix(split.position));
    let Some((folder, stem)) = folder.zip(name.strip_suffix(&suffix)) else {
        let advice = format!("open it by a path that ends in {suffix:?}, with the other parts beside it");
        return Err(err!(Value, "this is part {} of {} of a model", split.position + 1, split.parts)
            .with_remedy(Remedy::Advice(advice.into())));
    };

    let mut parts: Vec<_> =
        (0..split.parts).map(|position| (format!("{stem}{}", split.suffix(position)), None)).collect();
    parts[split.position].1 = Some(file);
    parallel::for_each(parts.iter_mut().enumerate(), folder.openers(), |(): &mut (), (position, (name, part))| {
        if part.is_none() {
            *part = Some(open_part(folder, name, Split { position, ..split })?);
        }
        Ok(())
    })?;

    let alignment = parts[0].1.as_ref().and_then(|first| first.alignment);
    let (mut whole, mut entries) = (Index::without_files(Format::Gguf), Vec::new());
    for (name, part) in parts.into_iter().filter_map(|(name, part)| Some((name, part?))) {
        let own = part.index.files[0].source.clone();
        let index = part.finish(alignment).map_err(|error| error.about_file(own.name()))?;
        entries.append(&mut whole.append_shard(index, &name)?);
    }
    if let Some(expected) = split.tensors.filter(|&expected| expected != entries.len()) {
        return Err(err!(Format, "its parts hold {} tensors, but should have {expected}", entries.len())
            .with_values(expected, entries.len()));
    }
    whole.set_entries(entries).map(|()| whole)
}

fn open_part(folder: &dyn Folder, name: &str, expected: Split) -> Result<Parsed> {
    let source = Arc::new(folder.open(name).map_err(|error| match error.is_not_found() {
        true => error.with_hint("the model is split, and this is one of its parts"),
        false => error,
    })?);
    let about = |error: Error| error.about_file(source.name());
    let mut part = parse(&source).map_err(about)?;
    if Split::take_from(&mut part).map_err(about)? != Some(expected) {
        let error = err!(Format, "it is not part {} of {} of the same model", expected.position + 1, expected.parts);
        return Err(about(error));
    }
    source.check_unchanged().map(|()| part)
}
