//! Choosing tensors by path.

use std::collections::BTreeSet;
use std::{fmt, sync::Arc};

use regex::Regex;

use super::TensorSnapshot;
use crate::{Error, Result};

type Predicate = dyn Fn(&str, &str) -> Result<bool> + Send + Sync;

/// Chooses the tensors that meet any of its criteria. With none, it chooses nothing.
///
/// ```
/// use fatwood::PathFilter;
///
/// let filter = PathFilter::new().with_regex(r"^encoder\.")?.with_full_path("head.bias");
/// assert!(filter.matches("encoder.weight", "")? && !filter.matches("head.weight", "")?);
/// # Ok::<(), fatwood::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct PathFilter {
    all: bool,
    regexes: Vec<Regex>,
    paths: BTreeSet<String>,
    predicates: Vec<Arc<Predicate>>,
}

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| Error::Value(format!("{pattern:?} is not a valid regex: {error}")))
}

impl PathFilter {
    /// A filter that chooses nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A filter that chooses everything.
    pub fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    /// Also chooses the paths in which `pattern` is found.
    pub fn with_regex(mut self, pattern: &str) -> Result<Self> {
        self.regexes.push(compile(pattern)?);
        Ok(self)
    }

    /// Also chooses this very path.
    pub fn with_full_path(mut self, path: &str) -> Self {
        self.paths.insert(path.into());
        self
    }

    /// Also chooses what `predicate` accepts, given the path and the dotted container stack.
    pub fn with_predicate(self, predicate: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Self {
        self.with_fallible_predicate(move |path, containers| Ok(predicate(path, containers)))
    }

    pub(crate) fn with_fallible_predicate(
        mut self,
        predicate: impl Fn(&str, &str) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        self.predicates.push(Arc::new(predicate));
        self
    }

    /// Chooses what either filter does.
    pub fn or(mut self, other: Self) -> Self {
        self.all |= other.all;
        self.regexes.extend(other.regexes);
        self.paths.extend(other.paths);
        self.predicates.extend(other.predicates);
        self
    }

    /// The number of its regexes, paths and predicates; one if it chooses everything.
    pub fn criteria_count(&self) -> usize {
        if self.all { 1 } else { self.regexes.len() + self.paths.len() + self.predicates.len() }
    }

    /// Whether it has no criterion, and so chooses nothing.
    pub fn is_empty(&self) -> bool {
        self.criteria_count() == 0
    }

    /// Whether it chooses the tensor at `path`, inside the containers of `container_path`.
    pub fn matches(&self, path: &str, container_path: &str) -> Result<bool> {
        if self.all || self.paths.contains(path) || self.regexes.iter().any(|regex| regex.is_match(path)) {
            return Ok(true);
        }
        let mut verdicts = self.predicates.iter().map(|predicate| predicate(path, container_path));
        verdicts.find(|verdict| !matches!(verdict, Ok(false))).unwrap_or(Ok(false))
    }
}

/// The snapshots that `filter` chooses; all of them if there is none.
pub(super) fn select(snapshots: Vec<TensorSnapshot>, filter: Option<&PathFilter>) -> Result<Vec<TensorSnapshot>> {
    let Some(filter) = filter else { return Ok(snapshots) };
    let chosen = |snapshot: TensorSnapshot| {
        filter
            .matches(snapshot.full_path(), &snapshot.container_path())
            .map(|chosen| chosen.then_some(snapshot))
            .transpose()
    };
    snapshots.into_iter().filter_map(chosen).collect()
}

impl fmt::Debug for PathFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.all {
            return f.write_str("PathFilter(all)");
        }
        let regexes: Vec<_> = self.regexes.iter().map(Regex::as_str).collect();
        let paths: Vec<_> = self.paths.iter().collect();
        write!(f, "PathFilter(regexes={regexes:?}, paths={paths:?}, {} predicates)", self.predicates.len())
    }
}
