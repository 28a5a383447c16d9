//! Putting a checkpoint in its place on a disk, all or nothing.
//!
//! Readers take the file `model.bpk` if there is one, and otherwise `model.bpk.index.json`. So each change of a
//! checkpoint is one rename or one removal, and shards that no index lists any more go afterwards.
//!
//! Shards and their index get and lose their names only under the checkpoint's [`CommitLock`]. A single file may be
//! put in place without it, since that always leaves a whole checkpoint. Once a checkpoint is in place, nothing fails.

use core::cell::LazyCell;
use std::fs;
use std::path::Path;

use super::writer::Writer;
use crate::error::{Error, Result, bail};
use crate::formats::shards::names::{ShardNames, new_generation};
use crate::formats::shards::{Shard, claimed_shards, write_index};
use crate::io::{
    AtomicFile, CommitLock, Folder, LocalFolder, exists, folder_of, follow_links, remove_file, sync_folder,
};
use crate::parallel;
use crate::parallel::progress::{self, Flow};
use crate::prelude::*;
use crate::store::open::index_of;
use crate::store::options::Options;

/// A checkpoint's path, with the options of the save.
#[derive(Clone, Copy)]
pub(crate) struct OnDisk<'a>(pub &'a Path, pub &'a Options);

/// The warning of a save whose checkpoint is in place, if the disk did not confirm that.
pub(super) type SyncWarning = Option<String>;

impl OnDisk<'_> {
    pub fn names(&self) -> Result<ShardNames<'_>> {
        let path = self.0.display();
        if self.0.is_dir() || self.0.to_string_lossy().ends_with(std::path::is_separator) {
            bail!(Value, "{path}: shards need a file name, such as model.bpk, and not a folder");
        }
        match self.0.file_name().and_then(|name| name.to_str()) {
            Some(name) => Ok(ShardNames::of(name)),
            None => bail!(Value, "{path}: shards need a file name in UTF-8, for their index"),
        }
    }

    /// Runs `save` with the path made absolute, since the working directory may change meanwhile. Errors name it as given.
    pub fn with_absolute_path<T>(self, save: impl FnOnce(OnDisk<'_>) -> Result<T>) -> Result<T> {
        let here = std::env::current_dir().ok().filter(|here| self.0.is_relative() && here.exists());
        let Some(here) = here.filter(|_| !self.0.as_os_str().is_empty()) else { return save(self) };
        let absolute = here.join(self.0);
        save(OnDisk(&absolute, self.1)).map_err(|error| {
            error.map_path(|path| path.strip_prefix(&here).ok().filter(|_| path != absolute).unwrap_or(self.0).into())
        })
    }

    /// The permissions of the existing checkpoint, which the new files inherit.
    pub fn mode(&self) -> Option<fs::Permissions> {
        self.0.metadata().or_else(|_| index_of(self.0).metadata()).ok().map(|old| old.permissions())
    }

    pub fn check_not_taken(&self) -> Result<()> {
        let taken = [self.0.into(), index_of(self.0), index_of(&follow_links(self.0))]
            .into_iter()
            .find(|path| !self.1.overwrite && path.exists());
        taken.map_or(Ok(()), |path| Err(exists(&path)))
    }

    pub fn save_file(&self, writer: Writer<'_>) -> Result<SyncWarning> {
        let (Self(path, options), index) = (*self, index_of(self.0));
        let mut file = AtomicFile::create(path, writer.file_len(), options.overwrite, options.durable)?;
        self.check_not_taken()?;
        file.set_mode(self.mode())?;
        let len = writer.data_len();
        progress::track(options.progress.as_ref(), Flow::Written, || len, || writer.write(&file))?;
        file.finish()?;
        parallel::check_interrupt()?;
        // In this order, since a writer of shards puts its index in place before it gives up the lock.
        let may_have_shards = || CommitLock::is_taken(path) || index.exists();
        let lock = may_have_shards().then(|| CommitLock::acquire(path)).transpose()?;
        self.check_not_taken()?;
        file.commit(lock.as_ref())?;

        // A writer of shards that came meanwhile may not have seen the file.
        let late_lock = || parallel::uninterrupted(|| CommitLock::acquire(path)).ok();
        let lock = lock.or_else(|| may_have_shards().then(late_lock)?);
        let has_both = lock.is_some() && path.exists() && index.exists();
        if has_both && !options.overwrite && remove_file(follow_links(path)).is_ok() {
            return Err(exists(&index));
        }
        let warning = self.sync(folder_of(&follow_links(path)));
        if let Some(lock) = lock.filter(|_| warning.is_none()) {
            if has_both {
                let _ = lock.remove(&index);
            }
            if index.try_exists().is_ok_and(|exists| !exists) {
                self.remove_stale_shards(&[], &lock);
            }
        }
        Ok(warning)
    }

    /// The shards have no names until all are written, so a kill leaves next to nothing behind.
    pub fn save_shards(&self, shards: Vec<(Writer<'_>, Shard)>) -> Result<SyncWarning> {
        let (Self(path, options), names, count) = (*self, self.names()?, shards.len());
        let (generation, total) = (new_generation(), shards.iter().map(|(_, shard)| shard.data_len).sum());
        let shard_path = |generation: &str, position| path.with_file_name(names.shard(generation, position, count));
        self.check_not_taken()?;
        let write = |(position, (writer, shard)): (usize, (Writer<'_>, Shard))| {
            let mut file = AtomicFile::create_at(
                path,
                shard_path(&generation, position),
                writer.file_len(),
                false,
                options.durable,
            )?;
            file.set_mode(self.mode())?;
            let index_checksum = writer.write(&file)?;
            file.finish().map(|()| (file, Shard { index_checksum, ..shard }))
        };
        let write_all = || shards.into_iter().enumerate().map(write).collect::<Result<(Vec<_>, Vec<_>)>>();
        let (files, mut shards) = progress::track(options.progress.as_ref(), Flow::Written, || total, write_all)?;

        let lock = self.lock()?;
        let mut plain = (0..count).map(|position| shard_path("", position)).chain([index_of(path)]);
        let generation = if plain.all(|path| path.symlink_metadata().is_err()) { "" } else { &generation };
        let mut named = Vec::new();
        let mut name = |(position, file): (usize, AtomicFile)| {
            shards[position].name = names.shard(generation, position, count);
            let target = shard_path(generation, position);
            let guarded = lock.guard(&target).map_err(|error| Error::io(path, error));
            guarded.and_then(|guarded| file.rename(&guarded, Some(&lock))).map(|()| named.push(target))
        };
        let outcome = files.into_iter().enumerate().try_for_each(&mut name).map_err(|error| lock.explain(error));
        outcome.and_then(|()| self.switch(&shards, &lock)).inspect_err(|_| {
            // After the lock is lost, a plain name may be another writer's.
            for shard in &named {
                let _ = lock.remove(shard).is_ok() || (!generation.is_empty() && remove_file(shard).is_ok());
            }
        })
    }

    /// Locks a checkpoint that is free or may be replaced.
    ///
    /// Interrupts are handled now and no more: a signal handler that saved would wait for our own lock.
    pub fn lock(&self) -> Result<CommitLock> {
        parallel::check_interrupt()?;
        let lock = CommitLock::acquire(self.0)?;
        self.check_not_taken().map(|()| lock)
    }

    /// Makes the names in `folder` durable, if that is asked for.
    fn sync(&self, folder: &Path) -> SyncWarning {
        let error = self.1.durable.then(|| sync_folder(folder))?.err()?;
        Some(format!("{}: it is saved, but may not survive a crash of the machine: {error}", self.0.display()))
    }

    /// Makes `shards` the checkpoint, and removes what it was before. After an error, readers find what they did before.
    pub fn switch(&self, shards: &[Shard], lock: &CommitLock) -> Result<SyncWarning> {
        let (Self(path, options), index, text) = (*self, index_of(self.0), write_index(shards)?);
        let sync = || if options.durable { sync_folder(folder_of(path)) } else { Ok(()) };
        sync().map_err(|error| Error::io(path, error))?;
        // A symbolic link is replaced, not followed: its target's folder would lack the shards.
        lock.replace(&index, &text, self.mode(), options.durable)?;
        if options.overwrite && path.symlink_metadata().is_ok() {
            // The file hides the index, so its removal is the commit.
            let removed = sync().map_err(|error| Error::io(path, error)).and_then(|()| lock.remove(path));
            if removed.is_err() && path.exists() {
                let _ = lock.remove(&index);
                return removed.map(|()| None);
            }
        }
        let warning = self.sync(folder_of(path));
        // Otherwise a crash may bring the old index back.
        if warning.is_none() {
            self.remove_stale_shards(shards, lock);
        }
        Ok(warning)
    }

    /// Removes this checkpoint's shards, except those to `keep` and those that another index lists. Failures are ignored.
    fn remove_stale_shards(&self, keep: &[Shard], lock: &CommitLock) {
        let folder = LocalFolder(folder_of(self.0).into());
        let (Ok(names), Ok(files)) = (self.names(), folder.list()) else { return };
        let kept: HashSet<_> = keep.iter().map(|shard| &shard.name).collect();
        let is_stale = |file: &&String| {
            names.generation_of(file).is_some_and(|generation| self.1.overwrite || !generation.is_empty())
                && !kept.contains(file)
        };
        let claimed = LazyCell::new(|| claimed_shards(&files, &names.whole(), |index| folder.open(index)));
        for file in files.iter().filter(is_stale).filter(|file| !claimed.contains(*file)) {
            let _ = lock.remove(&self.0.with_file_name(file));
        }
    }
}
