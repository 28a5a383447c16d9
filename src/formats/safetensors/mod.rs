//! Hugging Face's safetensors format, with a record of our own in its metadata, or checksums in its padding.
//!
//! ```text
//! | index length: u64 | JSON index | data, without a gap |
//! ```
//!
//! `docs/format.md` describes both.

#[cfg(feature = "python")]
pub(crate) mod official;
mod padding;
mod parse;
mod record;
mod write;

pub(super) use parse::read_index_at;
#[cfg(feature = "python")]
pub(crate) use write::spell;

use super::Layout;
use super::common::table::{FormatReader, FormatWriter};
use crate::DType;

const HEADER: usize = size_of::<u64>();
const METADATA: &str = "__metadata__";

pub(super) const READER: FormatReader = FormatReader::File { recognizes, read: parse::read_index };

pub(super) const WRITER: FormatWriter = FormatWriter {
    keeps_burn_spellings: false,
    // Burn reads none of our metadata, so it would miss a tied name that has no bytes.
    duplicates_ties_for: Some(Layout::Burn),
    // Other readers look for the bytes of each name that an index lists.
    lists_tied_names: false,
    reserves_key: record::is_reserved,
    alignment: 1,
    check: write::check,
    reorder: write::reorder,
    write_head: write::write_head,
    warnings: write::warnings,
    set_checksums: record::set_checksums,
    set_index_checksum: record::set_index_checksum,
};

/// In the order in which the official library lays out their data.
pub(crate) const DTYPES: [(&str, DType); 22] = [
    ("U64", DType::U64),
    ("I64", DType::I64),
    ("F64", DType::F64),
    ("C64", DType::C64),
    ("F32", DType::F32),
    ("U32", DType::U32),
    ("I32", DType::I32),
    ("BF16", DType::BF16),
    ("F16", DType::F16),
    ("U16", DType::U16),
    ("I16", DType::I16),
    ("F8_E5M2FNUZ", DType::F8E5M2Fnuz),
    ("F8_E4M3FNUZ", DType::F8E4M3Fnuz),
    ("F8_E8M0", DType::F8E8M0),
    ("F8_E4M3", DType::F8E4M3),
    ("F8_E5M2", DType::F8E5M2),
    ("I8", DType::I8),
    ("U8", DType::U8),
    ("F6_E3M2", DType::F6E3M2Packed),
    ("F6_E2M3", DType::F6E2M3Packed),
    ("F4", DType::F4E2M1x2),
    ("BOOL", DType::Bool),
];

/// The format has no magic number, so this looks for a length below 4 GiB and then the start of a JSON object.
pub(super) fn recognizes(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, 0, 0, 0, 0, index @ ..] if index.trim_ascii_start().starts_with(b"{"))
}
