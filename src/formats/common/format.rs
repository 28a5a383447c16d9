//! What the rest of the crate asks of a [`Format`]. Every answer comes from the table.

use core::{fmt, str::FromStr};
#[cfg(feature = "std")]
use std::path::Path;

use super::table::FormatWriter;
use crate::error::{Error, Remedy, Result, bail, err};
use crate::formats::{Format, Layout};
use crate::prelude::*;

/// `items` as "a, b or c", if the `conjunction` is "or".
pub(super) fn in_words(items: impl IntoIterator<Item = impl ToString>, conjunction: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match &items[..] {
        [most @ .., last] if !most.is_empty() => format!("{} {conjunction} {last}", most.join(", ")),
        _ => items.concat(),
    }
}

/// The remedy for asking to write a format that is only read.
fn save_as_written() -> Remedy {
    let extensions = Format::written().map(|format| format!("a .{}", format.extension()));
    Remedy::Advice(format!("save to {} file", in_words(extensions, "or")).into())
}

impl Format {
    /// Whether the crate was built with the feature that it needs.
    pub(super) fn is_available(self) -> bool {
        !self.readers().is_empty()
    }

    /// The formats that can be written, with the default first.
    pub(crate) fn written() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|format| format.writer().is_some())
    }

    /// The extension that a save gives a path without one.
    pub(crate) fn extension(self) -> &'static str {
        self.extensions()[0]
    }

    pub(super) fn try_writer(self) -> Result<&'static FormatWriter> {
        self.writer().ok_or_else(|| {
            let error = err!(Value, "the {self} format cannot be written");
            match self.is_available() {
                true => error.with_remedy(save_as_written()),
                false => error.with_remedy(Remedy::advice("only Burnpack works without fatwood's `std` feature")),
            }
        })
    }

    /// The format to write where there is no path: the one `asked` for, or else Burnpack.
    pub(crate) fn to_write_in_memory(asked: Option<Self>) -> Result<Self> {
        let format = asked.unwrap_or_default();
        format.try_writer().map(|_| format)
    }

    /// What a saved file's metadata says under `format` by default.
    pub(crate) fn label(self) -> &'static str {
        self.labels().first().unwrap_or(&self.name())
    }

    /// Whether `label`, found under `format` in metadata, means another format, and so would be false in this one.
    pub(crate) fn is_stale_label(self, label: &str) -> bool {
        Self::ALL.iter().any(|&other| other != self && other.labels().contains(&label))
    }

    /// Whether `label` is some program's own text, under a key where this format's readers expect a framework's name.
    pub(crate) fn is_misleading_label(self, label: &str) -> bool {
        self.labels().len() > 1 && !Self::ALL.iter().any(|format| format.labels().contains(&label))
    }

    /// Whether its files record that Burn calls a dtype `Flex32`, or stores bools in wider integers.
    pub(crate) fn keeps_burn_spellings(self) -> bool {
        self.writer().is_some_and(|writer| writer.keeps_burn_spellings)
    }

    /// Whether each tied name gets bytes of its own in a file whose layout as a whole is `layout`.
    pub(crate) fn duplicates_ties(self, layout: Option<Layout>) -> bool {
        layout.is_some() && self.writer().is_some_and(|writer| writer.duplicates_ties_for == layout)
    }
}

#[cfg(feature = "std")]
impl Format {
    /// Whether an index of shards lists a tied name that has no bytes of its own.
    pub(crate) fn lists_tied_names(self) -> bool {
        self.writer().is_some_and(|writer| writer.lists_tied_names)
    }

    /// Whether a save leaves out the metadata under `key`.
    #[cfg(feature = "python")]
    pub(crate) fn reserves_key(self, key: &str) -> bool {
        self.writer().is_some_and(|writer| (writer.reserves_key)(key))
    }

    /// Whether a save can store tensors of `dtype`.
    #[cfg(feature = "python")]
    pub(crate) fn holds(self, dtype: crate::DType) -> bool {
        let encoding = crate::tensor::Encoding::plain(dtype);
        let tensor = crate::formats::TensorToWrite { name: "", encoding, shape: &[0], id: None, leader: 0 };
        self.writer().is_some_and(|writer| (writer.check)(&tensor).is_ok())
    }

    /// Whether it can be saved. In one that is only read, the metadata's `format` is a key like any other.
    #[cfg(feature = "std")]
    pub(crate) fn is_written(self) -> bool {
        Self::written().any(|format| format == self)
    }

    /// The extensions of the formats that are written, or else of those that are only read.
    fn extensions_of(written: bool) -> impl Iterator<Item = &'static str> {
        let formats = Self::ALL.iter().filter(move |format| format.writer().is_some() == written);
        formats.flat_map(|format| format.extensions()).copied()
    }

    /// The format whose files have `extension`, in either case.
    pub(in crate::formats) fn of_extension(extension: &str) -> Option<Self> {
        let has_it = |format: &Self| format.extensions().iter().any(|known| extension.eq_ignore_ascii_case(known));
        Self::ALL.iter().copied().find(has_it)
    }

    /// The warning for saving Burnpack at `path`, if other programs would expect another format there.
    pub(crate) fn extension_warning(self, path: &Path) -> Option<String> {
        /// Unlike [`read_only_extensions`], these need no explicit format.
        const ALLOWED: [&str; 15] = [
            "bin", "distcp", "hdf5", "joblib", "keras", "msgpack", "nemo", "pb", "pdparams", "pickle", "pkl", "pt2",
            "tar", "tflite", "zip",
        ];
        let extension = path.extension().filter(|_| self == Self::Burnpack)?;
        let known = read_only_extensions().chain(ALLOWED).find(|known| extension.eq_ignore_ascii_case(known))?;
        Some(format!(
            "{}: this is saved as Burnpack, which programs that expect a .{known} file cannot read; name it .bpk, or \
             .safetensors for a format that they may know",
            path.display()
        ))
    }

    /// The hint for a folder without a checkpoint, which lists the extensions that one may have.
    pub(crate) fn no_checkpoint_hint() -> &'static str {
        static HINT: spin::Once<String> = spin::Once::new();
        let extensions = Self::extensions_of(true).chain(Self::extensions_of(false));
        HINT.call_once(|| {
            let extensions = in_words(extensions.map(|extension| format!(".{extension}")), "or");
            format!("this folder holds no {extensions} file, nor an index of such")
        })
    }

    /// The format to write at `path`: the one `asked` for, or else that of its extension, or else Burnpack.
    pub(crate) fn to_write(path: &Path, asked: Option<Self>) -> Result<Self> {
        let fallback = Self::to_write_in_memory(asked)?;
        let Some(extension) = path.extension() else { return Ok(fallback) };
        let path = path.display();
        let promised = Self::written()
            .find(|format| format.extensions().iter().any(|known| extension.eq_ignore_ascii_case(known)));
        let error = match (asked, promised) {
            (Some(asked), Some(promised)) if asked != promised => {
                err!(Value, "{path}: its extension promises {promised}, but {asked} is asked for")
                    .with_values(promised.name(), asked.name())
                    .with_remedy(Remedy::ChangeOption("format"))
            }
            (Some(format), _) | (None, Some(format)) => return Ok(format),
            (None, None) if read_only_extensions().any(|known| extension.eq_ignore_ascii_case(known)) => {
                err!(Value, "{path}: the .{} format cannot be written", extension.display())
                    .with_remedy(save_as_written())
            }
            (None, None) => match misspelled(&extension.to_string_lossy()) {
                Some(meant) => err!(Value, "{path}: is .{meant} meant? To keep this name, say which format is wanted"),
                None => return Ok(fallback),
            },
        };
        Err(error.with_file(path))
    }
}

/// The extensions under which a reader would expect a format that is not written.
#[cfg(feature = "std")]
fn read_only_extensions() -> impl Iterator<Item = &'static str> {
    /// Any format's files may have this one.
    const GENERIC: &str = "bin";
    const NOT_IN_TABLE: [&str; 3] = ["h5", "mpk", "json"];
    Format::extensions_of(false).filter(|extension| *extension != GENERIC).chain(NOT_IN_TABLE)
}

/// The extension of a written format that `given` is probably a typo of.
#[cfg(feature = "std")]
fn misspelled(given: &str) -> Option<&'static str> {
    /// A shorter extension is within two edits of too many unrelated ones.
    const MIN_LEN: usize = 8;
    Format::extensions_of(true).find(|known| known.len() >= MIN_LEN && strsim::osa_distance(given, known) <= 2)
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match Self::ALL.iter().find(|format| format.name() == name) {
            Some(format) => Ok(*format),
            None => {
                let written = in_words(Self::written().map(|format| format!("{:?}", format.name())), "and");
                bail!(Value, "the format {name:?} is unknown; {written} can be written")
            }
        }
    }
}
