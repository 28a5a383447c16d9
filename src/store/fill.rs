//! Reading snapshots into memory that the caller has, such as a rank's part of each tensor.

use super::TensorSnapshot;
use super::aliasing::clashes;
use super::materialize::evaluate_all;
use super::stream::{add_streams, around};
use crate::error::{Result, bail};
use crate::io::{self, Output};
use crate::tensor::{Array, Device, Value};

/// Writes each snapshot, cast, over the array beside it. After a failure the arrays hold a mixture.
///
/// # Safety
///
/// Nothing else may read or write the arrays meanwhile.
pub(crate) unsafe fn fill(pairs: &[(TensorSnapshot, Array)]) -> Result<()> {
    let cast = |(snapshot, target): &(TensorSnapshot, Array)| {
        if snapshot.shape() != target.shape() {
            bail!(
                Value,
                "tensor {:?}: shape {:?} does not fit in {:?}",
                snapshot.full_path(),
                snapshot.shape(),
                target.shape()
            );
        }
        target.check_assignable().map_err(|error| error.about_tensor(snapshot.full_path()))?;
        snapshot.to_dtype(target.dtype())
    };
    let snapshots = pairs.iter().map(cast).collect::<Result<Vec<_>>>()?;
    let targets: Vec<_> = pairs.iter().map(|(_, target)| Value::Dense(target.clone())).collect();
    let (mut streams, mut rest) = (Vec::new(), Vec::new());
    for ((snapshot, (_, target)), is_shared) in snapshots.iter().zip(pairs).zip(clashes(targets.iter(), &[])?) {
        let known = streams.len();
        let is_direct =
            target.device() == Device::Cpu && !is_shared && add_streams(snapshot.lazy(), target.clone(), &mut streams)?;
        if !is_direct || !streams[known..].iter().all(|stream| stream.target.geometry().is_contiguous()) {
            streams.truncate(known);
            rest.push((snapshot, target));
        }
    }
    around(&streams, || {
        let jobs = streams.iter().map(|stream| {
            // SAFETY: exclusive by the caller's word, and no two of these targets share a byte.
            let bytes = unsafe { stream.target.storage().bytes_mut(stream.target.byte_span()) };
            (stream.archive.extent(&stream.unit), Output::Into(bytes))
        });
        io::read(jobs.collect(), streams.iter().all(|stream| stream.unit.policy.zero_copy != Some(false)))
    })?;
    for (snapshot, target) in rest {
        let source = evaluate_all(&[snapshot], true)?.swap_remove(0).as_array()?;
        // SAFETY: by the caller's word.
        unsafe { target.assign(&source)? };
    }
    Ok(())
}
