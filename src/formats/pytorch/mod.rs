//! What `torch.save` writes: a pickle that describes the tensors, and their storages beside it.
//!
//! ```text
//! zip:     folder/data.pkl, folder/byteorder, and folder/data/KEY for each storage
//! legacy:  | pickles of: magic, version, system, the object, the keys | for each key: count: i64, elements |
//! tar:     sys_info, pickle, tensors, storages
//! ```
//!
//! NumPy's arrays, and the tensors that a TPU saves as such, have their elements inside the pickle.

pub(super) mod build;
mod flatten;
pub(super) mod heap;
pub(super) mod input;
mod left_out;
pub(super) mod legacy;
mod literal;
mod ndarray;
mod nest;
pub(super) mod pickle;
mod storage;
mod tar;
pub(super) mod tensor;
pub(super) mod zip;

use std::sync::Arc;

use super::Index;
use super::common::table::FormatReader;
use crate::Result;
use crate::io::{Source, Zip};
use build::Nesting;

pub(super) const ZIP_READER: FormatReader = FormatReader::Zip {
    description: "a PyTorch checkpoint",
    recognizes: |archive| zip::folder_in(archive).is_some() && !super::torchscript::recognizes(archive),
    read: |source, archive, verify| zip::read(source, archive, verify, Nesting::Flat),
};

pub(super) const LEGACY_READER: FormatReader =
    FormatReader::File { recognizes: legacy::recognizes, read: |source, _, _| legacy::read(source, Nesting::Flat) };

pub(super) const TAR_READER: FormatReader =
    FormatReader::File { recognizes: tar::recognizes, read: |source, _, _| tar::read(source, Nesting::Flat) };

/// The index of the file that begins with `start`, with its tree, if `torch.save` wrote it.
pub(super) fn read_nested(source: &Arc<Source>, start: &[u8], verify: bool) -> Result<Option<Index>> {
    if legacy::recognizes(start) {
        return legacy::read(source, Nesting::Kept).map(Some);
    } else if tar::recognizes(start) {
        return tar::read(source, Nesting::Kept).map(Some);
    }
    let archive = start.starts_with(b"PK\x03\x04").then(|| Zip::open(source)).transpose()?;
    let is_checkpoint =
        |archive: &Zip<'_>| matches!(ZIP_READER, FormatReader::Zip { recognizes, .. } if recognizes(archive));
    archive.filter(is_checkpoint).map(|archive| zip::read(source, &archive, verify, Nesting::Kept)).transpose()
}
