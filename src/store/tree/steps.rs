//! A folder with one checkpoint for each step of a training.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{Error, Result};
use crate::io::{remove_file, sync_folder};

/// The folder. Any file whose name is not just that of a step is left alone.
pub(crate) struct Steps(pub PathBuf);

fn file_name(step: u64) -> String {
    format!("step-{step:08}.bpk")
}

fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix("step-")?.strip_suffix(".bpk")?.parse().ok().filter(|&step| file_name(step) == name)
}

impl Steps {
    pub fn path(&self, step: u64) -> PathBuf {
        self.0.join(file_name(step))
    }

    /// The steps that have a file, in rising order.
    pub fn list(&self) -> Result<Vec<u64>> {
        let names = match self.0.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()),
        };
        let names = names.map_err(|error| Error::io(&self.0, error))?;
        let mut steps: Vec<_> = names.iter().filter_map(|name| step_of(name.to_str()?)).collect();
        steps.sort_unstable();
        Ok(steps)
    }

    /// Makes the folder and those above it, so that they outlast a crash of the machine as its files do.
    pub fn create(&self) -> Result<()> {
        let missing: Vec<_> =
            self.0.ancestors().take_while(|folder| !folder.exists()).filter_map(Path::parent).collect();
        fs::create_dir_all(&self.0)
            .and_then(|()| missing.into_iter().try_for_each(sync_folder))
            .map_err(|error| Error::io(&self.0, error))
    }

    /// Once the name of the step just `saved` is durable, removes all but the last `keep` of the steps up to it.
    ///
    /// Later steps do not count: a run that has gone back to an earlier one must not lose that to a damaged later one.
    /// Nor do those known to be `damaged`, which go once they are older than all that stay.
    pub fn prune(&self, saved: u64, keep: usize, damaged: &[u64]) -> Result<()> {
        let (mut old, counts) = (self.list()?, |step: &&u64| **step <= saved && !damaged.contains(step));
        let oldest_kept = old.iter().rev().filter(counts).nth(keep.saturating_sub(1)).copied().unwrap_or(0);
        old.retain(|&step| step < oldest_kept);
        if !old.is_empty() {
            sync_folder(&self.0).map_err(|error| Error::io(&self.0, error))?;
        }
        old.into_iter().map(|step| self.path(step)).try_for_each(|path| match remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Error::io(&path, error).with_hint("the new step is saved, but this old one is not removed"))
            }
            Ok(()) | Err(_) => Ok(()),
        })
    }
}
