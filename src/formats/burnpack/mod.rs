//! Burn's Burnpack format, with a record of our own that Burn ignores.
//!
//! ```text
//! | "NRUB" | version: u16 | index length: u32 | CBOR index | zeros | data, each tensor at a multiple of 256 |
//! ```
//!
//! `docs/format.md` is the full description.

mod cbor;
mod dtype;
mod parse;
mod placement;
mod record;
mod scheme;
mod write;

pub(super) use parse::read_index;
pub(super) use record::seal;
pub(super) use write::{check, write_head};

const MAGIC: &[u8; 4] = b"NRUB";
const VERSION: u16 = 1;
const HEADER: usize = 10;
pub(super) const ALIGNMENT: u64 = 256;

/// Whether a file that starts with `head` is a Burnpack, or the first bytes of one.
pub(super) fn recognizes(head: &[u8]) -> bool {
    !head.is_empty() && (head.starts_with(MAGIC) || MAGIC.starts_with(head))
}
