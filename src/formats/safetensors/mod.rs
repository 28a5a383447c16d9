//! Hugging Face's safetensors format, with a record of our own in its metadata.
//!
//! ```text
//! | index length: u64 | JSON index | data, without a gap |
//! ```
//!
//! `docs/format.md` describes the record.

mod parse;
mod record;
mod write;

pub(super) use parse::read_index;
pub(super) use record::{seal, set_sums};
pub(super) use write::{align, check, write_head};

use crate::DType;

const HEADER: usize = size_of::<u64>();
const METADATA: &str = "__metadata__";

const DTYPES: [(&str, DType); 22] = [
    ("F32", DType::F32),
    ("BF16", DType::BF16),
    ("F16", DType::F16),
    ("F64", DType::F64),
    ("I64", DType::I64),
    ("I32", DType::I32),
    ("I16", DType::I16),
    ("I8", DType::I8),
    ("U64", DType::U64),
    ("U32", DType::U32),
    ("U16", DType::U16),
    ("U8", DType::U8),
    ("BOOL", DType::Bool),
    ("F8_E4M3", DType::F8E4M3),
    ("F8_E4M3FNUZ", DType::F8E4M3Fnuz),
    ("F8_E5M2", DType::F8E5M2),
    ("F8_E5M2FNUZ", DType::F8E5M2Fnuz),
    ("F8_E8M0", DType::F8E8M0),
    ("F4", DType::F4E2M1x2),
    ("F6_E2M3", DType::F6E2M3Packed),
    ("F6_E3M2", DType::F6E3M2Packed),
    ("C64", DType::C64),
];

/// The index length of a file that starts with `head`, if it is a safetensors file. The format has no magic number.
pub(super) fn index_len(head: &[u8]) -> Option<u64> {
    let (len, rest) = head.split_first_chunk::<HEADER>()?;
    (len[4..] == [0; 4] && rest.trim_ascii_start().first() == Some(&b'{')).then(|| u64::from_le_bytes(*len))
}
