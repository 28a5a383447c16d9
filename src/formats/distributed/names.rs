//! What the files of a distributed checkpoint are called.

const METADATA: &str = ".metadata";
const SHARD_SUFFIX: &str = ".distcp";

pub(in crate::formats) fn is_shard(file: &str) -> bool {
    file.ends_with(SHARD_SUFFIX)
}

/// The one among a folder's `files` by which its distributed checkpoint is opened. As in torch, a rank's comes second.
pub(in crate::formats) fn metadata_among(files: &[String]) -> Option<&str> {
    let of_ranks = files.iter().filter(|file| rank_of_metadata(file).is_some());
    files.iter().find(|file| *file == METADATA).or(of_ranks.min()).map(String::as_str)
}

pub(super) fn metadata_of_rank(rank: u32) -> String {
    format!("__{rank}{METADATA}")
}

pub(super) fn rank_of_metadata(file: &str) -> Option<u32> {
    file.strip_prefix("__")?.strip_suffix(METADATA)?.parse().ok()
}

/// The rank that wrote `file`, which is its metadata or one of its shards.
pub(super) fn rank_of(file: &str) -> Option<u32> {
    let of_shard = || file.strip_prefix("__")?.strip_suffix(SHARD_SUFFIX)?.split_once('_')?.0.parse().ok();
    rank_of_metadata(file).or_else(of_shard)
}
