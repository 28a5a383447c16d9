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
pub(super) mod flatten;
pub(super) mod heap;
pub(super) mod input;
mod left_out;
pub(super) mod legacy;
mod literal;
mod ndarray;
pub(super) mod pickle;
mod storage;
mod tar;
pub(super) mod tensor;
pub(super) mod zip;

use super::common::table::FormatReader;

pub(super) const ZIP_READER: FormatReader = FormatReader::Zip {
    description: "a PyTorch checkpoint",
    recognizes: |archive| zip::folder_in(archive).is_some() && !super::torchscript::recognizes(archive),
    read: zip::read,
};

pub(super) const LEGACY_READER: FormatReader =
    FormatReader::File { recognizes: legacy::recognizes, read: |source, _, _| legacy::read(source) };

pub(super) const TAR_READER: FormatReader =
    FormatReader::File { recognizes: tar::recognizes, read: |source, _, _| tar::read(source) };
