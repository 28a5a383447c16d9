//! Checking a whole file against its checksums.

use alloc::collections::{BTreeMap, BTreeSet};
use core::fmt;

use crate::error::{Result, err};
use crate::formats::Codec;
use crate::io::Deflated;
use crate::parallel::progress::{self, Flow, Reporter};
use crate::prelude::*;
use crate::store::open::{Checkpoint, ReadPolicy};
use crate::store::read;
use crate::tensor::Encoding;
#[cfg(feature = "std")]
use {
    crate::io::{Blobs, Zip},
    crate::{Error, Store},
    core::sync::atomic::Ordering,
};

/// What a check of a file covered. Damage is an error instead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The tensors that match their checksums, or whose file in Hugging Face's cache matches the hash that names it.
    pub verified: Vec<String>,
    /// The tensors that have none, as in the files of Burn and of the safetensors library.
    pub unchecked: Vec<String>,
}

impl Checkpoint {
    pub(crate) fn verify(&self, reporter: Option<&Reporter>) -> Result<Verification> {
        let (index, mut result) = (&self.index, Verification::default());
        let (mut plain, mut deflated) = (BTreeSet::new(), BTreeMap::new());
        #[cfg(feature = "std")]
        let blobs = self.blobs();
        #[cfg(feature = "std")]
        let (is_in_blob, blobs_len, check_blobs) = (|file| blobs.covers(file), blobs.len(), || blobs.check());
        #[cfg(not(feature = "std"))]
        let (is_in_blob, blobs_len, check_blobs) = (|_: u32| false, 0, || Ok(()));
        for &position in index.order() {
            let (entry, mut is_checked) = (index.entry(position), true);
            let mut note = |position: u32, codec: Option<&Codec>| {
                let (run, packed) = (index.entry(position), codec.and_then(|codec| codec.deflated));
                let has_checksums = index.checksums(run).is_some();
                plain.extend(has_checksums.then_some(position));
                deflated.extend(packed.map(|packed| (position, packed)));
                is_checked &=
                    has_checksums || is_in_blob(run.file) || packed.is_some_and(|packed| packed.crc.is_some());
            };
            match &entry.derivation {
                Some(derivation) => derivation.each_base(&mut |base, codec| note(index.base(base), codec)),
                // An unreadable tensor is listed without bytes, although its file may hold some.
                None if entry.len() == 0 && entry.encoding.dtype().is_err() => is_checked = is_in_blob(entry.file),
                None => note(entry.leader, None),
            }
            if is_checked { &mut result.verified } else { &mut result.unchecked }.push(index.name(entry).into());
        }

        let runs = plain.iter().chain(deflated.keys()).map(|&position| index.entry(position).len() as u64);
        let total = || runs.sum::<u64>() + blobs_len;
        progress::track(reporter, Flow::Read, total, || {
            read::verify(self, plain.iter().copied())?;
            deflated.iter().try_for_each(|(&position, &deflated)| self.check_deflated(position, deflated))?;
            #[cfg(feature = "std")]
            self.check_other_members(plain.iter().chain(deflated.keys()).copied())?;
            check_blobs()
        })?;
        // An absent tensor has no bytes to check, but the checkpoint is not whole without it.
        for position in index.absent.iter().filter_map(|name| index.find(name)) {
            let entry = index.entry(position);
            if let Encoding::Unreadable(reason) = &entry.encoding {
                return Err(err!(Format, "{reason}").about_tensor(index.name(entry)).about_file(self.name()));
            }
        }
        // One shard has only some of its tree's tensors.
        if index.files.len() > 1 {
            return self.tree().map(|_| result);
        }
        index.root().map(|_| result).map_err(|error| error.about_file(self.name()))
    }

    /// Checks the members of zip archives that hold none of the `checked` entries, such as an unreadable tensor's storage.
    #[cfg(feature = "std")]
    fn check_other_members(&self, checked: impl Iterator<Item = u32>) -> Result<()> {
        let entries = checked.map(|position| self.index.entry(position));
        let ends: HashSet<_> = entries.map(|entry| (entry.file, entry.bytes.end)).collect();
        for (number, file) in (0..).zip(&self.index.files).filter(|(_, file)| file.is_zip) {
            let check = |zip: Zip<'_>| {
                let mut others = zip.members.iter().filter(|member| !ends.contains(&(number, member.bytes.end)));
                others.try_for_each(|member| zip.check(member))
            };
            Zip::open(&file.source).and_then(check).map_err(|error| error.about_file(file.source.name()))?;
        }
        Ok(())
    }

    /// Checks, once, its files in Hugging Face's cache against their names, unless they have checksums of their own.
    #[cfg(feature = "std")]
    pub(crate) fn check_names(&self) -> Result<()> {
        if !self.has_matched_names.load(Ordering::Relaxed) {
            let files = self.index.files.iter().filter(|file| !file.is_zip && file.index_checksum.is_none());
            Blobs::among(files.map(|file| &*file.source)).check()?;
            self.has_matched_names.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Its files in the index's order, and then the index of the shards, if it has one.
    #[cfg(feature = "std")]
    fn blobs(&self) -> Blobs<'_> {
        let files = || self.index.files.iter().map(|file| &*file.source);
        let root = Some(&*self.root).filter(|&root| !files().any(|file| core::ptr::eq(file, root)));
        Blobs::among(files().chain(root))
    }

    /// Inflates the base at `position`, which checks its CRC, and keeps nothing.
    fn check_deflated(&self, position: u32, deflated: Deflated) -> Result<()> {
        let (mut stored, policy) = (Vec::new(), ReadPolicy { zero_copy: Some(false), ..ReadPolicy::default() });
        read::entries(self, &[position], policy, None, |value| stored.push(value))?;
        let name = self.index.name(self.index.entry(position));
        let inflated = deflated.inflate(stored[0].storage().bytes(), 0, &mut []);
        inflated.map_err(|error| error.about_tensor(name).about_file(self.name()))
    }
}

#[cfg(feature = "std")]
impl Store {
    /// The damage behind `error`, if the checkpoint failed to open because a file does not match its name's hash.
    pub(crate) fn damage_behind(&self, error: Error) -> Error {
        if !matches!(error.plain(), Error::Format(_) | Error::Limit(_) | Error::Value(_) | Error::Io { .. }) {
            return error;
        }
        let files = self.location.files(&self.options);
        let blobs = Blobs::among(files.iter());
        let reporter = self.options.progress.as_ref().filter(|_| blobs.len() > 0);
        progress::track(reporter, Flow::Read, || blobs.len(), || blobs.check()).err().unwrap_or(error)
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tensors verified, {} without checksums", self.verified.len(), self.unchecked.len())
    }
}
