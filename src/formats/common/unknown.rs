//! Saying what a file is, when no format recognizes it.

use super::format::in_words;
use crate::error::{Error, Remedy, err};
use crate::formats::Format;
use crate::prelude::*;

/// The error for a file that begins with `start`.
pub(super) fn error(start: &[u8]) -> Error {
    let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start().to_ascii_lowercase();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix.as_bytes()));
    let kind = match start {
        [] => return err!(Format, "the file is empty"),
        _ if starts(&["version https://git-lfs"]) => {
            return err!(Format, "this is a Git LFS pointer, not the file that it stands for")
                .with_remedy(Remedy::advice("run `git lfs pull`"));
        }
        _ if starts(&["<!doctype html", "<html", "<head", "<body", "<!--"]) => {
            return err!(
                Format,
                "this is an HTML page, not weights; the download probably met a login or an error page"
            );
        }
        // Without `std`, PyTorch's reader has not had its turn.
        [0x80, 2..=5, ..] if cfg!(feature = "std") => Some("a Python pickle that torch.save did not write"),
        [_, _, _, _, b'P', b'T', b'M', b'F', ..] => Some("a mobile TorchScript model in its flatbuffer form"),
        [0x1F, 0x8B, ..] => Some("a gzip archive"),
        _ if starts(&["<?xml"]) => Some("an XML document"),
        [0x89, b'H', b'D', b'F', ..] => Some("an HDF5 file"),
        _ if starts(&["././@paxheader"]) => Some("a tar archive"),
        _ => None,
    };
    let mut families = Vec::new();
    for family in Format::ALL.iter().filter(|format| format.is_available()).map(|format| format.family()) {
        if !families.contains(&family) {
            families.push(family);
        }
    }
    let known = in_words(families, "or");
    if let Some(kind) = kind {
        return err!(Format, "this is {kind}, not a {known} file");
    }
    let first_bytes = start[..start.len().min(8)].escape_ascii();
    let error = err!(Format, "this is not a {known} file: it starts with \"{first_bytes}\"");
    match cfg!(feature = "std") {
        true => error,
        false => error.with_remedy(Remedy::advice("other formats, and shards, need fatwood's `std` feature")),
    }
}
