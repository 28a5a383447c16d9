//! What Burnpack and safetensors files have in common in their head, which is the header and the index together:
//! a declared length, and our record.

use crate::error::{Error, Remedy, Result, err};
use crate::formats::Labels;
use crate::formats::tree::Tree;
use crate::io::checksum;
use crate::limits::MAX_INDEX_BYTES;
use crate::prelude::*;

/// The key of our record.
pub(in crate::formats) const RECORD: &str = "fatwood.v1";
/// The key of the record in a file that has a tree. A release that would drop the tree in silence refuses this key.
pub(in crate::formats) const TREE_RECORD: &str = "fatwood.v2";
/// What the keys of all versions of the record start with.
pub(in crate::formats) const RECORD_PREFIX: &str = "fatwood.v";
/// The record's name for [`checksum`].
pub(in crate::formats) const HASH: &str = "xxh3-64";
/// The remedy for a record that this release does not understand.
pub(in crate::formats) const UPGRADE: Remedy = Remedy::advice("a newer fatwood may read it");

/// Where an index of `len` bytes ends, if it follows a header of `header` bytes.
pub(in crate::formats) fn index_end(header: usize, len: u64, file_len: u64) -> Result<u64> {
    if len > MAX_INDEX_BYTES as u64 {
        return Err(err!(Limit, "the index takes {len} bytes, more than the limit of {MAX_INDEX_BYTES}")
            .with_values(MAX_INDEX_BYTES, len));
    }
    let end = header as u64 + len;
    if end > file_len {
        let missing = end - file_len;
        return Err(err!(
            Format,
            "the file is truncated: {missing} bytes of its index are missing, and all the data after it"
        )
        .with_values(end, file_len)
        .with_remedy(Remedy::FetchAgain));
    }
    Ok(end)
}

/// Refuses a `count` of `things` that passes their limit.
pub(in crate::formats) fn check_count(count: usize, limit: usize, things: &str) -> Result<()> {
    if count > limit {
        return Err(err!(Limit, "there are more {things} than the limit of {limit}").with_values(limit, count));
    }
    Ok(())
}

/// The key of the record for a file with `labels`.
pub(in crate::formats) fn record_key(labels: &Labels) -> &'static str {
    if labels.tree.is_some() { TREE_RECORD } else { RECORD }
}

/// The tree of the record under `key`. The first version has none, and skips that entry as any that it does not know.
pub(in crate::formats) fn tree_of(key: &str, encoded: Option<Vec<u8>>) -> Result<Option<Tree>> {
    match (key == TREE_RECORD, encoded) {
        (true, None) => Err(err!(Format, "the record {key:?} has no tree that can be read").with_remedy(UPGRADE)),
        (true, encoded) => Ok(encoded.map(Tree::Encoded)),
        (false, _) => Ok(None),
    }
}

pub(in crate::formats) fn check_hash(hash: &str) -> Result<()> {
    if hash != HASH {
        return Err(err!(Format, "the checksums are of the unknown kind {hash:?}")
            .with_values(HASH, hash)
            .with_remedy(Remedy::advice("a newer fatwood may read them")));
    }
    Ok(())
}

/// Checks the `covered` bytes of an index against the checksum that is `stored` with them.
pub(in crate::formats) fn verify_index(covered: &[u8], stored: u64) -> Result<()> {
    let found = checksum(covered);
    if found == stored { Ok(()) } else { Err(damaged().with_values(stored, found)) }
}

pub(in crate::formats) fn damaged() -> Error {
    Error::Checksum("the index is damaged: it does not match its checksum".into()).with_remedy(Remedy::FetchAgain)
}
