//! Burn's Burnpack format, with a record of our own that Burn ignores.
//!
//! ```text
//! | "NRUB" | version: u16 | index length: u32 | CBOR index | zeros | data, each tensor at a multiple of 256 |
//! ```
//!
//! `docs/format.md` is the full description.

mod dtype;
mod parse;
mod placement;
mod record;
mod scheme;
mod write;

use super::common::table::{FormatReader, FormatWriter};

const MAGIC: &[u8; 4] = b"NRUB";
const VERSION: u16 = 1;
const HEADER: usize = 10;
const ALIGNMENT: u64 = 256;

pub(super) const READER: FormatReader = FormatReader::File { recognizes, read: parse::read_index };

pub(super) const WRITER: FormatWriter = FormatWriter {
    keeps_burn_spellings: true,
    // Every name has an entry, and tied ones have the same offsets.
    duplicates_ties_for: None,
    lists_tied_names: true,
    reserves_key: |_| false,
    alignment: ALIGNMENT,
    check: write::check,
    reorder: |_, _, _| {},
    write_head: write::write_head,
    warnings: write::warnings,
    set_checksums: record::set_checksums,
    set_index_checksum: record::set_index_checksum,
};

/// Whether a file that begins with `start` is a Burnpack, or the first bytes of one.
fn recognizes(start: &[u8]) -> bool {
    !start.is_empty() && (start.starts_with(MAGIC) || MAGIC.starts_with(start))
}
