//! Putting a checkpoint in its place on a server, all or nothing, in the order that [`super::on_disk`] describes.
//!
//! A file's index comes first and holds the checksums of all that follows, so each file is spooled before it is sent.
//! An error does not prove that a request failed, so where the server leaves doubt, the object is looked at.

use core::cell::Cell;

use super::writer::Writer;
use crate::error::{Error, Result, err};
use crate::formats::shards::names::{INDEX_SUFFIX, ShardNames, new_generation};
use crate::formats::shards::{Shard, claimed_shards, shard_names, write_index};
use crate::io::{Bucket, FailedPut, Outcome, Sink, Source, Spool, exists};
use crate::parallel::progress::{self, Flow};
use crate::store::open::split_key;
use crate::store::options::Options;

/// How many bytes of an object are compared with the upload at a time.
const COMPARED: u64 = 8 << 20;

/// A checkpoint's key in a bucket, with the options of the save.
#[derive(Clone, Copy)]
pub(crate) struct OnServer<'a>(pub &'a dyn Bucket, pub &'a str, pub &'a Options);

/// How a change to an object ended.
enum Change {
    /// With the interrupt, if one came too late to stop it.
    Made(Option<Error>),
    NotMade(Error),
    /// With the error, and the one that kept us from checking.
    InDoubt(Error, Option<Error>),
}

/// An index that a save replaces, and the shards that it lists.
type OldIndex = (Source, Vec<String>);

impl OnServer<'_> {
    fn index_key(&self) -> String {
        [self.1, INDEX_SUFFIX].concat()
    }

    fn beside(&self, name: &str) -> String {
        [split_key(self.1).0, name].concat()
    }

    /// The object, unless it is missing or forbidden. To a caller who may not list the bucket, these look the same.
    fn find(&self, key: &str) -> Result<Option<Source>> {
        match self.0.open(key) {
            Err(error) if error.may_be_missing() => Ok(None),
            found => found.map(Some),
        }
    }

    /// A forbidden object passes this check, and is protected by the condition on the upload.
    fn check_not_taken(&self) -> Result<()> {
        for key in [self.1, &self.index_key()].into_iter().filter(|_| !self.2.overwrite) {
            if self.find(key)?.is_some() {
                return Err(exists(&self.0.url(key)));
            }
        }
        Ok(())
    }

    /// The object at `key` that this save replaces.
    fn replaced(&self, key: &str) -> Result<Option<Source>> {
        if self.2.overwrite { self.find(key) } else { Ok(None) }
    }

    fn old_index(&self) -> Result<Option<OldIndex>> {
        let Some(index) = self.replaced(&self.index_key())? else { return Ok(None) };
        match shard_names(&index) {
            Err(error) if matches!(error.plain(), Error::Aborted(_)) => Err(error),
            shards => Ok(Some((index, shards.unwrap_or_default()))),
        }
    }

    /// Whether the object at `key` has the bytes of `spool`.
    fn holds(&self, key: &str, spool: &Spool) -> Result<bool> {
        let theirs = match self.0.open(key) {
            Err(error) if error.is_not_found() => return Ok(false),
            found => found?,
        };
        let ours = Source::open(spool.path())?;
        let mut is_same = theirs.len() == ours.len();
        let mut start = 0;
        while is_same && start < ours.len() {
            is_same = theirs.read(start..start + COMPARED)?[..] == ours.read(start..start + COMPARED)?[..];
            start += COMPARED;
        }
        Ok(is_same)
    }

    fn put(&self, key: &str, spool: &Spool, overwrite: bool) -> Change {
        let Err(FailedPut { error, outcome, is_interrupt }) = self.0.put(key, spool.path(), overwrite) else {
            return Change::Made(None);
        };
        let is_stored = match outcome {
            Outcome::NotStored => Ok(false),
            Outcome::Stored => Ok(true),
            // The caller has given up waiting for this server.
            Outcome::Unanswered if is_interrupt => Ok(false),
            Outcome::Unchecked | Outcome::Unanswered => self.holds(key, spool),
        };
        match is_stored {
            Ok(true) => Change::Made(is_interrupt.then_some(error)),
            Ok(false) if outcome == Outcome::Unanswered => Change::InDoubt(error, None),
            Ok(false) => Change::NotMade(error),
            Err(check) => Change::InDoubt(error, Some(check)),
        }
    }

    /// Removes an `old` object, unless another writer has put its own there since, and says whether it did.
    fn remove_unchanged(&self, key: &str, old: &Source) -> Result<bool> {
        let is_unchanged = self.find(key)?.is_some_and(|now| now.is_same_version(old));
        if is_unchanged { self.0.remove(key).map(|()| true) } else { Ok(false) }
    }

    /// It stops at the first failure, since each may take a round of retries.
    fn remove_all<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<()> {
        names.into_iter().try_for_each(|name| self.0.remove(&self.beside(name)))
    }

    /// Removes those of `files` that are named as its shards, once it is certain that no other index lists them.
    fn remove_old_shards(&self, files: &[String]) -> Result<()> {
        let (prefix, name) = split_key(self.1);
        let own: Vec<_> = files.iter().filter(|file| ShardNames::of(name).generation_of(file).is_some()).collect();
        let Some(first) = own.first() else { return Ok(()) };
        let Some(listing) = self.0.list(prefix)? else {
            return Err(err!(
                Value,
                "the old shards, such as {first:?}, stay: the folder may not be listed, and another index may name them"
            ));
        };
        let failure = Cell::new(None);
        let read = |index: &str| {
            let source = self.0.open(&self.beside(index))?;
            shard_names(&source).map(|_| source)
        };
        let claimed = claimed_shards(&listing, name, |index| {
            read(index).map_err(|error| {
                if matches!(error.plain(), Error::Aborted(_)) || error.is_forbidden() {
                    failure.set(Some(error));
                }
                err!(Value, "it claims no shards")
            })
        });
        failure.take().map_or(Ok(()), Err)?;
        self.remove_all(own.into_iter().filter(|file| !claimed.contains(*file)))
    }

    /// Runs `clean_up` for a save that is complete, and so must not fail.
    fn finish(&self, interrupt: Option<Error>, clean_up: impl FnOnce() -> Result<()>) -> Result<()> {
        let failure = clean_up().err();
        interrupt.into_iter().chain(failure).try_for_each(|error| self.0.after_commit(self.1, error))
    }

    pub fn save_file(&self, writer: Writer<'_>) -> Result<()> {
        let (Self(bucket, key, options), len) = (*self, writer.file_len());
        self.check_not_taken()?;
        let spool = Spool::new(len)?;
        let (old, change) = progress::track_to_commit(options.progress.as_ref(), Flow::Sent, len, || {
            writer.write(&spool)?;
            Ok((self.old_index()?, self.put(key, &spool, options.overwrite)))
        })?;
        match change {
            Change::NotMade(error) => Err(error),
            Change::InDoubt(error, check) => Err(bucket.in_doubt(key, error, check)),
            Change::Made(interrupt) => self.finish(interrupt, || match old {
                Some((index, shards)) if self.remove_unchanged(&self.index_key(), &index)? => {
                    self.remove_old_shards(&shards)
                }
                Some(_) | None => Ok(()),
            }),
        }
    }

    /// Uploads the shards under fresh names, which it adds to `sent` as it goes, and returns their index.
    fn send_shards(&self, shards: Vec<(Writer<'_>, Shard)>, sent: &mut Vec<String>) -> Result<Spool> {
        let (names, generation, count) = (ShardNames::of(split_key(self.1).1), new_generation(), shards.len());
        let total = shards.iter().map(|(writer, _)| writer.file_len()).sum();
        let send = |(position, (writer, shard)): (usize, (Writer<'_>, Shard))| {
            let (name, spool) = (names.shard(&generation, position, count), Spool::new(writer.file_len())?);
            let index_checksum = writer.write(&spool)?;
            sent.push(name.clone());
            match self.put(&self.beside(&name), &spool, true) {
                Change::Made(None) => Ok(Shard { name, index_checksum, ..shard }),
                Change::Made(Some(error)) | Change::NotMade(error) | Change::InDoubt(error, _) => Err(error),
            }
        };
        let send_all = || shards.into_iter().enumerate().map(send).collect::<Result<Vec<_>>>();
        let text = write_index(&progress::track(self.2.progress.as_ref(), Flow::Sent, || total, send_all)?)?;
        let index = Spool::new(text.len() as u64)?;
        index.write_at(&text, 0).map(|()| index)
    }

    /// Removes the single file that hides the new index from readers. If it stays, the index goes again.
    fn uncover_index(&self, old_file: &Source, index: &Spool) -> Change {
        let Err(error) = self.remove_unchanged(self.1, old_file) else { return Change::Made(None) };
        match self.find(self.1) {
            Ok(None) => Change::Made(Some(error)),
            Ok(Some(_)) => {
                if self.holds(&self.index_key(), index).unwrap_or(false) {
                    let _ = self.0.remove(&self.index_key());
                }
                Change::NotMade(error)
            }
            Err(check) => Change::InDoubt(error, Some(check)),
        }
    }

    /// A caller who may write but not read cannot see whether a single file hides the new index.
    fn remove_unseen_file(&self, new_shards: &[String]) -> Result<()> {
        match new_shards.first().map(|shard| self.0.open(&self.beside(shard))) {
            Some(Err(error)) if error.is_forbidden() => self.0.remove(self.1),
            opened => opened.transpose().map(drop),
        }
    }

    /// With no lock to hold, the shards always get fresh names.
    pub fn save_shards(&self, shards: Vec<(Writer<'_>, Shard)>) -> Result<()> {
        let Self(bucket, key, options) = *self;
        self.check_not_taken()?;
        let mut sent = Vec::new();
        let prepared = self.send_shards(shards, &mut sent).and_then(|index| {
            self.check_not_taken()?;
            Ok((index, self.old_index()?, self.replaced(key)?))
        });
        let (index, old_index, old_file) = prepared.inspect_err(|_| _ = self.remove_all(&sent))?;

        let interrupt = match self.put(&self.index_key(), &index, options.overwrite) {
            Change::Made(interrupt) => interrupt,
            Change::NotMade(error) => return Err(error).inspect_err(|_| _ = self.remove_all(&sent)),
            // The index may be there, so its shards stay.
            Change::InDoubt(error, check) => return Err(bucket.in_doubt(key, error, check)),
        };
        let interrupt = match old_file.as_ref().map_or(Change::Made(None), |old| self.uncover_index(old, &index)) {
            Change::Made(later) => interrupt.or(later),
            Change::NotMade(error) => {
                if matches!(self.find(&self.index_key()), Ok(None)) {
                    let _ = self.remove_all(&sent);
                }
                return Err(interrupt.unwrap_or(error));
            }
            Change::InDoubt(error, check) => return Err(bucket.in_doubt(key, interrupt.unwrap_or(error), check)),
        };
        self.finish(interrupt, || match old_index {
            Some((_, shards)) => self.remove_old_shards(&shards),
            None if options.overwrite && old_file.is_none() => self.remove_unseen_file(&sent),
            None => Ok(()),
        })
    }
}
