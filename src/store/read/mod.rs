//! The one way from snapshots to their data.
//!
//! ```text
//!                     ┌─ stream ── what a file can deliver straight into its target ─┐
//! plan: a target for ─┤                                                              ├─ execute
//! each snapshot       └─ budget ── evaluate ── fetch: a view, or new host memory ────┘
//!                        (the rest, in rounds)
//! ```
//!
//! Only [`execute`] reads a tensor's bytes from a file, so all reads get the same checksums, check for a changed file
//! and progress. The functions here differ only in the targets that they ask for.

mod ahead;
mod blocks;
mod budget;
mod closure;
mod evaluate;
mod execute;
mod fetch;
pub(crate) mod losses;
mod overlap;
mod plan;
mod stream;
mod two_pass;
mod views;

pub(crate) use ahead::{ReadAhead, Ticket};
pub(crate) use budget::BLOCK;
#[cfg(feature = "python")]
pub(crate) use execute::read_small;
pub(crate) use execute::verify;
pub(crate) use overlap::find_overlaps;
pub(crate) use two_pass::{is_cheap_to_repeat, is_worth_staging};
#[cfg(feature = "python")]
pub(crate) use views::view_bytes;

use super::TensorSnapshot;
use super::open::{Checkpoint, ReadPolicy, stored_dtype};
use crate::Result;
use crate::parallel::progress::{self, Flow, Reporter};
use crate::prelude::*;
use crate::tensor::{Array, Value, as_a_load};
use fetch::Leaf;
use plan::{Request, Target};

/// What the caller does with the values. That decides whether files are mapped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Usage {
    /// It keeps them, and may never touch most of their bytes.
    Keep,
    /// It is about to copy them, so they are checked now.
    Copy,
}

/// The value of each snapshot, on the device that it asks for.
pub(crate) fn values(snapshots: &[&TensorSnapshot], usage: Usage, reporter: Option<&Reporter>) -> Result<Vec<Value>> {
    values_and_checks(snapshots, &[], usage, reporter)
}

/// [`values`], after checking the bytes of some other snapshots that the caller is going to [`fill`] memory with.
pub(crate) fn values_and_checks(
    snapshots: &[&TensorSnapshot],
    to_check: &[&TensorSnapshot],
    usage: Usage,
    reporter: Option<&Reporter>,
) -> Result<Vec<Value>> {
    let requests = snapshots.iter().map(|&snapshot| Request { snapshot, target: Target::of(snapshot), usage });
    let lens = snapshots.iter().chain(to_check).map(|snapshot| snapshot.lazy().stored_len());
    progress::track(
        reporter,
        Flow::Read,
        || lens.fold(0, u64::saturating_add),
        || {
            two_pass::check(to_check)?;
            plan::run(&requests.collect::<Vec<_>>())
        },
    )
}

/// The value of each snapshot wherever it is cheapest to have, for a caller that copies from it.
pub(crate) fn sources(snapshots: &[&TensorSnapshot]) -> Result<Vec<Value>> {
    let request = |&snapshot| Request { snapshot, target: Target::Anywhere, usage: Usage::Copy };
    plan::run(&snapshots.iter().map(request).collect::<Vec<_>>())
}

/// Calls `take` with the value of each entry at `positions`, as it is stored. All of them must be plain runs of bytes.
///
/// It gives what [`values`] would, and spares a snapshot for each tensor, which is most of the cost of a mapped load.
pub(crate) fn entries(
    checkpoint: &Checkpoint,
    positions: &[u32],
    policy: ReadPolicy,
    reporter: Option<&Reporter>,
    take: impl FnMut(Value),
) -> Result<()> {
    let leaf = |&entry: &u32| {
        let dtype = stored_dtype(checkpoint.index.entry(entry));
        Leaf { checkpoint, entry, window: None, dtype, policy, usage: Usage::Keep }
    };
    let total = || positions.iter().map(|&position| checkpoint.index.entry(position).len() as u64).sum();
    progress::track(reporter, Flow::Read, total, || fetch::fetch(positions.iter().map(leaf), take))
}

/// Writes each snapshot, cast, over the array beside it. After a failure the arrays hold a mixture of old and new.
///
/// # Safety
///
/// Nothing else may read or write the arrays' elements during the call.
pub(crate) unsafe fn fill(pairs: &[(TensorSnapshot, Array)]) -> Result<()> {
    let cast = |(snapshot, target): &(TensorSnapshot, Array)| {
        let (name, expected, found) = (snapshot.full_path(), target.shape(), snapshot.shape());
        if expected != found {
            let error = crate::error::err!(Value, "shape {found:?} does not fit in {expected:?}");
            return Err(error.with_values(expected, found).about_tensor(name));
        }
        target.check_assignable().map_err(|error| error.about_tensor(name))?;
        snapshot.to_dtype(target.dtype())
    };
    let snapshots = pairs.iter().map(cast).collect::<Result<Vec<_>>>()?;
    let requests = snapshots.iter().zip(pairs).map(|(snapshot, (_, array))| {
        // SAFETY: the caller guarantees that nothing else uses the array during the call.
        Request { snapshot, target: unsafe { Target::memory(array) }, usage: Usage::Copy }
    });
    as_a_load(|| plan::run(&requests.collect::<Vec<_>>())).map(drop)
}

/// Whether the value that [`values`] gives for `snapshot` lies in memory that nothing else can reach.
pub(crate) fn is_private(snapshot: &TensorSnapshot) -> bool {
    matches!(Target::of(snapshot), Target::Device(_)) || snapshot.lazy().is_private()
}
