//! llama.cpp's GGUF format, in versions 2 and 3.
//!
//! ```text
//! | "GGUF" | version: u32 | tensors: u64 | keys: u64 | metadata | names, shapes, types, offsets | padding | data |
//! ```

mod input;
mod metadata;
mod parse;
mod split;

use super::common::table::FormatReader;

const MAGIC: &[u8] = b"GGUF";

pub(super) const READER: FormatReader = FormatReader::InFolder {
    recognizes: |start| start.starts_with(MAGIC),
    read: |source, folder, _| split::read_index(source, folder),
};
