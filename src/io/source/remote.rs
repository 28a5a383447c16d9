//! Objects on a server. The bindings implement these traits, since the clients are Python packages.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Source;
use crate::io::Folder;
use crate::{Error, Result};

/// Requests wait for the network, so more of them run than there may be cores.
pub(super) const REQUESTS: usize = 16;

/// An object on a server, of which each read is a request.
pub(crate) trait Remote: Send + Sync {
    /// Fills `bytes` from `offset`, or fails if the object is no longer the one that was opened.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()>;

    /// Its ETag or the like, which changes when the object is replaced.
    fn version(&self) -> &str;
}

/// Objects on a server, by their keys. One that is missing is an [`Error::Io`] of the kind `NotFound`,
/// or of the kind `PermissionDenied` where the caller may not list the bucket.
pub(crate) trait Bucket: Send + Sync {
    /// What errors call the object.
    fn url(&self, key: &str) -> PathBuf;

    fn open(&self, key: &str) -> Result<Source>;

    /// The names directly under `prefix`, which is empty or ends in a slash. `None` if the server does not tell.
    fn list(&self, prefix: &str) -> Result<Option<Vec<String>>>;

    /// Those of `names` under `prefix` that exist and may be read.
    fn probe(&self, prefix: &str, names: &[String]) -> Result<Vec<String>>;

    /// Uploads `file`, all or nothing, and counts the bytes that it sends. Its last report comes before the commit.
    fn put(&self, key: &str, file: &Path, overwrite: bool) -> Result<(), FailedPut>;

    fn remove(&self, key: &str) -> Result<()>;

    /// Logs an `error` that came after `key` was saved, too late to fail the save. Only a request to exit is returned.
    fn after_commit(&self, key: &str, error: Error) -> Result<()>;

    /// `error`, reworded to say that `key` may or may not have been saved. `check` is why that could not be found out.
    fn in_doubt(&self, key: &str, error: Error, check: Option<Error>) -> Error;
}

/// An upload that ended in an error, which does not always mean that the object was not stored.
pub(crate) struct FailedPut {
    pub error: Error,
    pub outcome: Outcome,
    /// Whether the error is the caller's, such as Ctrl-C, and not the server's.
    pub is_interrupt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "python"), allow(dead_code))]
pub(crate) enum Outcome {
    NotStored,
    Stored,
    /// The server has finished with the request, so a look at the object tells.
    Unchecked,
    /// The server may still be working on the request.
    Unanswered,
}

/// The objects under a prefix.
pub(crate) struct RemoteFolder(pub Arc<dyn Bucket>, pub String);

impl Folder for RemoteFolder {
    fn open(&self, name: &str) -> Result<Source> {
        self.0.open(&[&self.1, name.trim_start_matches("./")].concat())
    }

    fn list(&self) -> Result<Vec<String>> {
        self.0.list(&self.1)?.map_or_else(|| self.0.probe(&self.1, &usual_names()), Ok)
    }

    fn list_with_variant(&self, variant: &str) -> Result<Vec<String>> {
        self.0.list(&self.1)?.map_or_else(|| self.0.probe(&self.1, &[usual_names(), names_of(variant)].concat()), Ok)
    }

    fn openers(&self) -> usize {
        REQUESTS
    }
}

/// What to ask for where a folder cannot be listed.
const USUAL_FILES: [(&str, &str); 5] = [
    ("model", "bpk"),
    ("model", "safetensors"),
    ("pytorch_model", "bin"),
    ("diffusion_pytorch_model", "safetensors"),
    ("diffusion_pytorch_model", "bin"),
];

fn usual_names() -> Vec<String> {
    let names = |(stem, extension)| [format!("{stem}.{extension}"), format!("{stem}.{extension}.index.json")];
    USUAL_FILES.into_iter().flat_map(names).chain([".metadata".into()]).collect()
}

/// The usual names of a variant: its file, our index of its shards, and both of Hugging Face's.
fn names_of(variant: &str) -> Vec<String> {
    let names = |(stem, extension)| {
        [
            format!("{stem}.{variant}.{extension}"),
            format!("{stem}.{variant}.{extension}.index.json"),
            format!("{stem}.{extension}.index.{variant}.json"),
            format!("{stem}.{extension}.{variant}.index.json"),
        ]
    };
    USUAL_FILES.into_iter().flat_map(names).collect()
}
