//! Evaluating one round of lazy tensors: all their leaves are fetched in one parallel pass, and then their steps run.

use alloc::sync::Arc;
use alloc::vec::IntoIter;

use super::fetch::{Leaf, fetch};
use super::plan::Request;
use super::{Usage, closure, losses};
use crate::error::{Error, Remedy, Result, err};
use crate::prelude::*;
use crate::store::snapshot::{LazyTensor, Origin, Step, Stored};
use crate::tensor::quant::quantize;
use crate::tensor::{Array, Geometry, Value};

/// The value of each request, wherever it comes out. `closures_left` counts down the closures of this and later rounds.
pub(super) fn evaluate<'a>(
    requests: impl ExactSizeIterator<Item = Request<'a>> + Clone,
    closures_left: &mut usize,
) -> Result<Vec<Value>> {
    let mut leaves = Leaves { found: Vec::with_capacity(requests.len()), seen: HashSet::default() };
    for Request { snapshot, target, usage } in requests.clone() {
        let usage = if target.keeps_value() { usage } else { Usage::Copy };
        leaves.collect(snapshot.lazy(), snapshot.full_path(), usage, false)?;
    }
    let mut fetched = Vec::with_capacity(leaves.found.len());
    fetch(leaves.found.iter().copied(), |value| fetched.push(value))?;
    if requests.clone().all(|request| matches!(request.snapshot.lazy().origin, Origin::Stored(_))) {
        return Ok(fetched);
    }
    let mut evaluator = Evaluator { leaves: fetched.into_iter(), inputs: HashMap::default(), closures_left };
    requests.map(|request| evaluator.evaluate(request.snapshot.lazy(), request.snapshot.full_path())).collect()
}

/// What to fetch, in the order in which [`Evaluator`] will ask for it.
struct Leaves<'a> {
    found: Vec<Leaf<'a>>,
    /// An input that several tensors share, such as a fused weight, is made once.
    seen: HashSet<*const LazyTensor>,
}

impl<'a> Leaves<'a> {
    /// `is_copied` says that a step between `lazy` and the result copies it.
    fn collect(&mut self, lazy: &'a LazyTensor, name: &str, usage: Usage, is_copied: bool) -> Result<()> {
        match &lazy.origin {
            Origin::Stored(Stored { checkpoint, entry, window, policy }) => {
                let about = |error: Error| error.about_file(checkpoint.name());
                let dtype = lazy.encoding.dtype().map_err(|error| about(error.about_tensor(name)))?;
                if is_copied && policy.zero_copy == Some(true) {
                    let error = err!(Value, "tensor {name:?} is not stored as it is wanted, which takes a copy");
                    return Err(about(error.with_tensor(name)).with_remedy(Remedy::AllowCopy));
                }
                let (entry, window, policy) = (*entry, window.as_deref(), *policy);
                self.found.push(Leaf { checkpoint, entry, window, dtype, policy, usage });
            }
            Origin::Held(..) | Origin::Deferred(_) => {}
            Origin::Derived(step, inputs) => {
                let is_read = step.copies() || matches!(step, Step::Make(_)) || is_copying_reshape(lazy);
                let usage = if is_read { Usage::Copy } else { usage };
                for input in inputs {
                    if self.seen.insert(Arc::as_ptr(input)) {
                        self.collect(input, name, usage, is_copied || step.copies())?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Whether `lazy` gives stored elements a shape that no view of them has.
fn is_copying_reshape(lazy: &LazyTensor) -> bool {
    let Origin::Derived(Step::Reshape, inputs) = &lazy.origin else { return false };
    view_of_stored(&inputs[0]).is_some_and(|view| view.reshaped(&lazy.shape).is_none())
}

/// How the elements of `lazy` lie in their file, if it is a view of one.
fn view_of_stored(lazy: &LazyTensor) -> Option<Geometry> {
    let (step, input) = match &lazy.origin {
        Origin::Stored(stored) => return Some(lazy.window(stored)),
        Origin::Held(..) | Origin::Deferred(_) => return None,
        Origin::Derived(step, inputs) => (step, inputs.first()?),
    };
    match step {
        Step::Reshape => view_of_stored(input)?.reshaped(&lazy.shape),
        Step::Transpose(first, second) => {
            let mut view = view_of_stored(input)?;
            view.swap(*first, *second);
            Some(view)
        }
        Step::Cut(cuts) => Some(view_of_stored(input)?.cut(cuts, &lazy.shape)),
        Step::Cast | Step::View(_) | Step::Decode(_) | Step::Quantize | Step::Concat(_) | Step::Make(_) => None,
    }
}

struct Evaluator<'a> {
    leaves: IntoIter<Value>,
    inputs: HashMap<*const LazyTensor, Value>,
    closures_left: &'a mut usize,
}

impl Evaluator<'_> {
    fn evaluate(&mut self, lazy: &LazyTensor, name: &str) -> Result<Value> {
        let dtype = lazy.encoding.dtype()?;
        let (step, inputs) = match &lazy.origin {
            Origin::Stored(_) => return Ok(self.leaves.next().unwrap_or_else(|| unreachable!("it was fetched"))),
            Origin::Held(value, _) if value.dtype() == dtype => return Ok(Value::clone(value)),
            Origin::Held(value, _) => return Value::clone(value).cast(dtype).map(Value::Dense),
            Origin::Deferred(initializer) => return initializer.make().map(Value::Dense),
            Origin::Derived(step, inputs) => (step, inputs),
        };
        let mut values = inputs.iter().map(|input| self.input(input, name)).collect::<Result<Vec<_>>>()?;
        let value = match step {
            Step::Make(maker) => {
                let value = closure::call(&**maker, values, lazy, name)?;
                *self.closures_left = self.closures_left.saturating_sub(1);
                // A later closure may refill the buffer that this one returned.
                if *self.closures_left > 0 && !value.storage().is_unshared() { value.copy() } else { Ok(value) }
            }
            Step::Cast => values.swap_remove(0).cast(dtype).map(Value::Dense),
            Step::Concat(dim) => {
                let parts = values.into_iter().map(|part| part.cast(dtype)).collect::<Result<Vec<_>>>()?;
                Array::concat(&parts, *dim as isize, dtype).and_then(|whole| Value::Dense(whole).on(parts[0].device()))
            }
            Step::Decode(codec) => {
                let decoded = codec.decode(values[0].as_array()?.contiguous_bytes().unwrap_or_default());
                let file =
                    if let Origin::Stored(stored) = &inputs[0].origin { Some(stored.checkpoint.name()) } else { None };
                return decoded
                    .map(Value::Dense)
                    .map_err(|error| file.into_iter().fold(error.about_tensor(name), Error::about_file));
            }
            Step::Quantize => {
                let Some(format) = lazy.encoding.burn_format() else { unreachable!("it was chosen with the step") };
                let floats = values.swap_remove(0).as_array()?.on_host()?;
                let made = quantize(&floats, &format.scheme);
                made.and_then(|made| losses::note_distortion(name, &floats, &made).map(|()| Value::Quantized(made)))
            }
            Step::Reshape | Step::Transpose(..) | Step::Cut(_) | Step::View(_) => {
                step.rearrange(values.swap_remove(0), &lazy.shape)
            }
        };
        value.map_err(|error| error.about_tensor(name))
    }

    fn input(&mut self, lazy: &Arc<LazyTensor>, name: &str) -> Result<Value> {
        if let Some(value) = self.inputs.get(&Arc::as_ptr(lazy)) {
            return Ok(value.clone());
        }
        let value = self.evaluate(lazy, name)?;
        self.inputs.insert(Arc::as_ptr(lazy), value.clone());
        Ok(value)
    }
}
