//! Planning a read: which snapshots stream into their targets, and which are evaluated first.

use super::Usage;
use super::budget::Schedule;
use super::evaluate::evaluate;
use super::execute::{Destination, Targets, execute};
use super::losses;
use super::overlap::find_overlaps;
use super::stream::{Stream, stream_into, stream_into_new};
use crate::GpuBackend;
use crate::error::{Remedy, Result, err};
use crate::prelude::*;
use crate::store::TensorSnapshot;
use crate::store::snapshot::{LazyTensor, Origin, Stored};
use crate::tensor::{
    Array, Backend, Device, Encoding, MemorySpace, Move, Reservation, Storage, UploadTarget, Value, byte_len, copy_all,
    copy_to_devices,
};

/// One snapshot to read.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub snapshot: &'a TensorSnapshot,
    pub target: Target<'a>,
    /// It counts only if the target [keeps the value](Target::keeps_value), since any other copies it.
    pub usage: Usage,
}

/// Where a snapshot's data is to end up.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    /// A view of its file where that is possible, and otherwise new host memory. What is in memory stays where it is.
    Anywhere,
    /// The same, but what is on a GPU is downloaded.
    Host,
    /// New row-major memory on a GPU.
    Device(Device),
    /// The caller's memory, on any device. It has the snapshot's shape and dtype.
    Memory(Exclusive<'a>),
}

/// An array whose elements nothing but the read uses.
#[derive(Clone, Copy)]
pub(super) struct Exclusive<'a>(&'a Array);

impl<'a> Target<'a> {
    /// The target that a snapshot's own device asks for.
    pub fn of(snapshot: &TensorSnapshot) -> Self {
        let Some(device) = snapshot.device else { return Self::Anywhere };
        let is_there = match &snapshot.lazy().origin {
            Origin::Held(value, _) => value.device() == device,
            Origin::Deferred(initializer) => initializer.device() == device,
            Origin::Stored(_) | Origin::Derived(..) => false,
        };
        match device {
            _ if is_there => Self::Anywhere,
            Device::Cpu => Self::Host,
            Device::Cuda(_) => Self::Device(device),
        }
    }

    /// # Safety
    ///
    /// Nothing else may read or write the elements of `array` while the target exists.
    pub unsafe fn memory(array: &'a Array) -> Self {
        Self::Memory(Exclusive(array))
    }

    /// Whether an evaluated value is the result itself, rather than a temporary to copy into the target.
    pub fn keeps_value(self) -> bool {
        match self {
            Self::Anywhere | Self::Host => true,
            Self::Device(_) | Self::Memory(_) => false,
        }
    }
}

/// The value of each request, in its target.
pub(super) fn run(requests: &[Request<'_>]) -> Result<Vec<Value>> {
    let watch = losses::watch();
    let values = make(requests)?;
    if watch.is_some_and(|watch| watch.has_seen_any()) {
        requests.iter().zip(&values).try_for_each(|(request, value)| losses::note_overflow(request.snapshot, value))?;
    }
    Ok(values)
}

fn make(requests: &[Request<'_>]) -> Result<Vec<Value>> {
    // With no target to fill and no step to run, there is nothing to stream or to budget.
    let is_leaf = |request: &Request<'_>| {
        matches!(request.target, Target::Anywhere) && !matches!(request.snapshot.lazy().origin, Origin::Derived(..))
    };
    if requests.iter().all(is_leaf) {
        return evaluate(requests.iter().copied(), &mut 0);
    }
    let (mut plan, reservation) = ReadPlan::new(requests)?;
    plan.read_streams(&reservation)?;
    plan.replace_placeholders(GpuBackend::claim(reservation)?)?;
    let schedule = Schedule::new(requests, core::mem::take(&mut plan.unstreamed));
    let mut closures_left = schedule.closures;
    for round in schedule.rounds() {
        let mut values = evaluate(round.iter().map(|&position| requests[position]), &mut closures_left)?;
        plan.deliver(round, &mut values)?;
        plan.positions.extend(round);
        if plan.values.is_empty() { plan.values = values } else { plan.values.append(&mut values) }
    }
    if plan.positions.is_sorted() {
        return Ok(plan.values);
    }
    let mut numbered: Vec<_> = plan.positions.into_iter().zip(plan.values).collect();
    numbered.sort_unstable_by_key(|(position, _)| *position);
    Ok(numbered.into_iter().map(|(_, value)| value).collect())
}

struct ReadPlan<'a> {
    requests: &'a [Request<'a>],
    streams: Vec<Stream<'a>>,
    /// The positions of the requests that must be evaluated.
    unstreamed: Vec<usize>,
    /// The new device memory of those, by position.
    device_memory: HashMap<usize, Storage>,
    /// The positions of the requests for new device memory, in the order of its placeholders.
    on_devices: Vec<usize>,
    /// The results so far, and the position of the request that each answers.
    values: Vec<Value>,
    positions: Vec<usize>,
}

impl<'a> ReadPlan<'a> {
    fn new(requests: &'a [Request<'a>]) -> Result<(Self, Reservation)> {
        let (mut wanted, mut of_caller) = (Vec::new(), Vec::new());
        for (position, Request { snapshot, target, .. }) in requests.iter().enumerate() {
            match *target {
                Target::Anywhere | Target::Host => {}
                Target::Device(device) => {
                    let len = device_len(snapshot.lazy()).map_err(|error| error.about_tensor(snapshot.full_path()))?;
                    wanted.push((position, (device.index().unwrap_or_default(), len)));
                }
                Target::Memory(Exclusive(array)) => of_caller.push(Value::Dense(array.clone())),
            }
        }
        // Memory is then ready in the order of the reads, and neighbours in a file can share a copy.
        wanted.sort_by_cached_key(|(position, _)| place_in_file(requests[*position].snapshot.lazy()));
        let (on_devices, wanted): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
        let (reservation, placeholders) = GpuBackend::reserve(&wanted)?;
        let placeholders: HashMap<_, _> = on_devices.iter().copied().zip(placeholders).collect();
        let mut overlaps = find_overlaps(of_caller.iter(), &[])?.into_iter();

        let mut plan = Self {
            requests,
            streams: Vec::new(),
            unstreamed: Vec::with_capacity(requests.len()),
            device_memory: HashMap::default(),
            on_devices,
            values: Vec::new(),
            positions: Vec::with_capacity(requests.len()),
        };
        for (position, Request { snapshot, target, .. }) in requests.iter().enumerate() {
            let streamed = match *target {
                Target::Anywhere | Target::Host => None,
                Target::Device(_) => stream_into_new(snapshot.lazy(), &placeholders[&position], &mut plan.streams)?,
                // Streams run at the same time, so only one of several targets that overlap may have any.
                Target::Memory(Exclusive(array)) => {
                    let streams =
                        overlaps.next() == Some(false) && stream_into(snapshot.lazy(), array, &mut plan.streams)?;
                    streams.then(|| Value::Dense(array.clone()))
                }
            };
            if streamed.is_some() { &mut plan.positions } else { &mut plan.unstreamed }.push(position);
            plan.values.extend(streamed);
        }
        Ok((plan, reservation))
    }

    fn read_streams(&mut self, reservation: &Reservation) -> Result<()> {
        let (reads, targets): (Vec<_>, Vec<_>) = self.streams.drain(..).map(|one| (one.read, one.target)).unzip();
        let is_callers = |request: &Request<'_>| matches!(request.target, Target::Memory(_));
        let mode = if self.requests.iter().any(is_callers) { UploadTarget::InUse } else { UploadTarget::Fresh };
        let kind = Targets::Anywhere(mode, reservation);
        // SAFETY: each target is part of new memory or of an `Exclusive` array, no two share an element, and a stream's
        // target on the host is contiguous.
        execute(&reads, targets.iter().map(|target| unsafe { Destination::array(target) }), kind)
    }

    /// Puts the streamed values over the device `memory` that they were read into, and keeps the rest for later.
    fn replace_placeholders(&mut self, memory: Vec<Storage>) -> Result<()> {
        self.device_memory = self.on_devices.iter().copied().zip(memory).collect();
        for (position, value) in self.positions.iter().zip(&mut self.values) {
            if let Some(storage) = self.device_memory.remove(position) {
                *value = value.like(storage, value.dtype())?;
            }
        }
        Ok(())
    }

    /// Moves the evaluated `values` of the requests in `round` into their targets, and replaces them with the results.
    fn deliver(&mut self, round: &[usize], values: &mut [Value]) -> Result<()> {
        let (mut uploads, mut downloads, mut overwrites) = (Vec::new(), Vec::new(), Vec::new());
        for (position, value) in round.iter().zip(values) {
            match self.requests[*position].target {
                Target::Anywhere => {}
                Target::Host => downloads.extend((value.device() != Device::Cpu).then_some(value)),
                Target::Device(_) => {
                    let result = value.like(self.device_memory[position].clone(), value.dtype())?;
                    uploads.push((result.as_array()?, value.as_array()?));
                    *value = result;
                }
                Target::Memory(Exclusive(array)) => {
                    overwrites.push((array.clone(), value.as_array()?));
                    *value = Value::Dense(array.clone());
                }
            }
        }
        // Each call waits for a device, so copies that cannot interfere go together.
        let batch = if lie_apart(&overwrites)? { overwrites.len().max(1) } else { 1 };
        // SAFETY: nothing else uses an `Exclusive` array, and the arrays of one call lie apart.
        overwrites.chunks(batch).try_for_each(|pairs| unsafe { Array::assign_all(pairs) })?;
        // SAFETY: the targets are new memory, which no one else has seen.
        unsafe { copy_to_devices(&uploads, UploadTarget::Fresh)? };
        let to_host = |value: &&mut Value| Move {
            value: Value::clone(value),
            place: MemorySpace::Pageable,
            dtype: value.dtype(),
        };
        let copies = copy_all(downloads.iter().map(to_host).collect(), UploadTarget::Fresh)?;
        downloads.into_iter().zip(copies).for_each(|(value, copy)| *value = copy);
        Ok(())
    }
}

/// Whether no target overlaps another target, or any source.
fn lie_apart(pairs: &[(Array, Array)]) -> Result<bool> {
    let dense = |(target, source): &(Array, Array)| (Value::Dense(target.clone()), Value::Dense(source.clone()));
    let (targets, sources): (Vec<_>, Vec<_>) = pairs.iter().map(dense).unzip();
    Ok(!find_overlaps(targets.iter(), &sources)?.contains(&true))
}

/// Sorts as the reads of an upload do. What is in no file comes first.
fn place_in_file(lazy: &LazyTensor) -> (usize, u64) {
    match &lazy.origin {
        Origin::Stored(Stored { checkpoint, entry, .. }) => {
            let entry = checkpoint.index.entry(*entry);
            (core::ptr::from_ref(checkpoint.index.source(entry)).addr(), entry.bytes.start)
        }
        Origin::Derived(_, inputs) => inputs.first().map_or((0, 0), |input| place_in_file(input)),
        Origin::Held(..) | Origin::Deferred(_) => (0, 0),
    }
}

/// The bytes that `lazy` takes on a GPU.
fn device_len(lazy: &LazyTensor) -> Result<usize> {
    if must_be_mapped(lazy) {
        return Err(err!(Value, "putting it on a GPU takes a copy").with_remedy(Remedy::AllowCopy));
    }
    match &lazy.encoding {
        Encoding::Quantized(format) => Ok(format.byte_len(&lazy.shape)),
        Encoding::Dense(..) | Encoding::Unreadable(_) => byte_len(&lazy.shape, lazy.encoding.dtype()?.size()),
    }
}

fn must_be_mapped(lazy: &LazyTensor) -> bool {
    match &lazy.origin {
        Origin::Stored(stored) => stored.policy.zero_copy == Some(true),
        Origin::Derived(_, inputs) => inputs.iter().any(|input| must_be_mapped(input)),
        Origin::Held(..) | Origin::Deferred(_) => false,
    }
}
