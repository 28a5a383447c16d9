//! Files in Hugging Face's cache, which are named by the hashes of their content.
//!
//! ```text
//! models--owner--name/snapshots/<commit>/model.safetensors -> ../../blobs/<hash>
//! ```
//!
//! A large file's hash is its SHA-256. A small one's is its id in git: the SHA-1, or in newer repositories the SHA-256,
//! of a header and the content. A blob may be a further link, into a store whose names are hashes of another kind.

use std::path::{Path, PathBuf};

use sha1::Sha1;
use sha2::digest::DynDigest;
use sha2::{Digest, Sha256};

use super::Source;
use super::write::{folder_of, links};
use crate::error::{Remedy, Result, err};
use crate::parallel;
use crate::parallel::progress::{Counter, Flow};

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;
/// The Hub keeps no larger file in git itself.
const MAX_IN_GIT: u64 = 10 << 20;
/// The bytes that are read at a time, which stay in a core's cache.
const READ: u64 = 256 << 10;
/// The bytes by which each file advances in one round.
const STEP: u64 = 16 << 20;

/// Some files, each with the hash that names it if it is in the cache.
pub(crate) struct Blobs<'a>(Vec<(&'a Source, Option<String>)>);

/// The name of `path`, if that is a hash.
fn hash_name(path: &Path) -> Option<&str> {
    let is_hash = |name: &&str| {
        matches!(name.len(), SHA1_DIGITS | SHA256_DIGITS)
            && name.bytes().all(|d| matches!(d, b'0'..=b'9' | b'a'..=b'f'))
    };
    path.file_name()?.to_str().filter(is_hash)
}

/// Whether `folder` lies in a repository's snapshot, and its file `name` is a link to one of that repository's blobs.
///
/// `target` is where the link leads in the end. An archive could imitate a cache, so that must be named as a blob too.
pub(super) fn is_link_to_blob(folder: &Path, name: &str, target: &Path) -> bool {
    let Some(snapshots) = folder.ancestors().skip(1).find(|outer| outer.ends_with("snapshots")) else { return false };
    let Ok(blobs) = snapshots.with_file_name("blobs").canonicalize() else { return false };
    let is_blob = |link: PathBuf| folder_of(&link).canonicalize().is_ok_and(|own| own == blobs);
    hash_name(target).is_some() && links(&folder.join(name)).any(is_blob)
}

/// The hash in the name of `path`, if that lies among the blobs of a repository.
fn hash_in_name(path: &Path) -> Option<String> {
    let hash = hash_name(path)?;
    // The blobs may have been moved to another disk, and replaced by a link.
    let is_cache = |blobs: &Path| {
        let repository = folder_of(blobs);
        let name = repository.file_name().unwrap_or_default().to_string_lossy();
        let is_named = ["models--", "datasets--", "spaces--"].iter().any(|kind| name.starts_with(kind));
        blobs.ends_with("blobs") && (is_named || repository.join("snapshots").is_dir())
    };
    let folder = folder_of(path);
    (is_cache(folder) || folder.canonicalize().is_ok_and(|folder| is_cache(&folder))).then(|| hash.into())
}

fn expected_hash(source: &Source) -> Option<String> {
    if source.is_remote() || !source.can_be_reopened() {
        return None;
    }
    let hash = links(source.path()).find_map(|path| hash_in_name(&path))?;
    // The name may lead to another file by now, or the source may be only the end of its file.
    let is_same = Source::open(source.path()).is_ok_and(|now| now.is_same_version(source) && now.len() == source.len());
    // A change in place is for the check to report.
    (is_same || source.check_unchanged().is_err()).then_some(hash)
}

/// A file that is being hashed, in each way that its name may have been made.
struct Hashing<'a> {
    source: &'a Source,
    expected: &'a str,
    done: u64,
    hashers: Vec<Box<dyn DynDigest + Send>>,
}

impl<'a> Hashing<'a> {
    fn new((source, expected): (&'a Source, &'a str)) -> Self {
        let git_header = format!("blob {}\0", source.len());
        let hashers: Vec<Box<dyn DynDigest + Send>> = match expected.len() {
            SHA1_DIGITS => vec![Box::new(Sha1::new_with_prefix(git_header))],
            _ if source.len() > MAX_IN_GIT => vec![Box::new(Sha256::new())],
            _ => vec![Box::new(Sha256::new()), Box::new(Sha256::new_with_prefix(git_header))],
        };
        Self { source, expected, done: 0, hashers }
    }

    /// Hashes up to [`STEP`] more bytes. At the file's end, it checks the hash and drops the hashers.
    fn advance(&mut self, buffer: &mut Vec<u8>, counter: &Counter) -> Result<()> {
        let end = self.source.len().min(self.done + STEP);
        while self.done < end {
            buffer.resize(READ.min(end - self.done) as usize, 0);
            self.source.read_at(buffer, self.done)?;
            self.hashers.iter_mut().for_each(|hasher| hasher.update(buffer));
            self.done += buffer.len() as u64;
            counter.add(buffer.len());
        }
        if self.done < self.source.len() {
            return Ok(());
        }
        self.source.check_unchanged()?;
        let hex = |digest: Box<[u8]>| digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let found: Vec<_> = self.hashers.drain(..).map(|hasher| hex(hasher.finalize())).collect();
        if found.iter().any(|found| found == self.expected) {
            return Ok(());
        }
        let (expected, found) = (self.expected, found[0].as_str());
        let kind = if expected.len() == SHA1_DIGITS { "id in git" } else { "SHA-256" };
        let error =
            err!(Checksum, "it is damaged: Hugging Face's cache names it {expected}, but its {kind} is {found}");
        Err(error.with_values(expected, found).about_file(self.source.name()).with_remedy(Remedy::FetchAgain))
    }
}

impl<'a> Blobs<'a> {
    pub fn among(sources: impl Iterator<Item = &'a Source>) -> Self {
        Self(sources.map(|source| (source, expected_hash(source))).collect())
    }

    fn named(&self) -> impl Iterator<Item = (&'a Source, &str)> {
        self.0.iter().filter_map(|(source, hash)| Some((*source, hash.as_deref()?)))
    }

    /// Whether [`Self::check`] covers the file at this position.
    pub fn covers(&self, position: u32) -> bool {
        self.0.get(position as usize).is_some_and(|(_, hash)| hash.is_some())
    }

    /// The bytes that [`Self::check`] reads.
    pub fn len(&self) -> u64 {
        self.named().map(|(source, _)| source.len()).sum()
    }

    /// Fails if a file does not match its name.
    ///
    /// One hash cannot be split among threads. The files advance in rounds, so that the caller's thread never waits
    /// long for another, and can report progress and notice an interrupt.
    pub fn check(&self) -> Result<()> {
        let (mut files, counter) = (self.named().map(Hashing::new).collect::<Vec<_>>(), Counter::of(Flow::Read));
        while !files.is_empty() {
            parallel::for_each(files.iter_mut(), parallel::num_threads(), |buffer, file| {
                file.advance(buffer, &counter)
            })?;
            parallel::poll_interrupt()?;
            files.retain(|file| !file.hashers.is_empty());
        }
        Ok(())
    }
}
