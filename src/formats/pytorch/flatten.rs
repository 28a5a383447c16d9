//! Finding the tensors among a pickle's objects, giving them dotted names, and noting all else.

use std::fmt::{Display, Write};

use super::heap::{Heap, Item, Object};
use super::left_out::LeftOut;
use super::tensor::PickledTensor;
use crate::error::{Result, err};
use crate::formats::tree::{LONE_NAME, TreePath};
use crate::formats::{Entry, Labels};
use crate::limits::MAX_NESTING;
use crate::prelude::*;

/// The bytes that visiting an item costs, so that the memory budget bounds the time too.
const VISIT: usize = 16;
/// A container without tensors is listed as a whole if it has more parts than this, as a vocabulary does.
const MAX_LISTED_PARTS: usize = 100;
/// The packages whose objects are made of arrays that mean nothing by themselves, such as a mask or a generator's key.
const OPAQUE_PACKAGES: [&[u8]; 3] = [b"numpy.", b"pandas.", b"scipy."];

/// Marks an object that the walk is inside.
const IN_PROGRESS: u32 = u32::MAX - 1;
/// Marks an object that holds no tensor, however it is reached.
const NO_TENSORS: u32 = u32::MAX;

/// What a walk finds, beside the tensors that it reports as it goes.
#[derive(Default)]
pub(super) struct NonTensors {
    pub labels: Labels,
    pub left_out: LeftOut,
    /// The name and the type of the first object of an unknown class that holds no tensor.
    pub first_object: Option<(String, String)>,
    /// The object behind each tensor that was found, in order.
    pub tensors: Vec<Item>,
}

/// Calls `found` with the name of each tensor at or under `root`, in order.
///
/// `root` has a `name` if it was pickled apart from the state dict that holds it.
pub(super) fn flatten<'a>(
    heap: &Heap<'a>,
    root: Item,
    name: Option<&str>,
    found: &mut dyn FnMut(&str, PickledTensor<'a>) -> Result<()>,
) -> Result<NonTensors> {
    let skip_until = vec![0; heap.objects.len()];
    let mut walk = Walk {
        heap,
        found,
        skip_until,
        round: 1,
        revisits: 0,
        path: name.unwrap_or_default().into(),
        depth: usize::from(name.is_some()),
        unknown_depth: 0,
        is_in_opaque: false,
        is_in_module: false,
        count: 0,
        others: NonTensors::default(),
    };
    walk.visit(root).map(|()| walk.others)
}

struct Walk<'a, 'w> {
    heap: &'w Heap<'a>,
    found: &'w mut dyn FnMut(&str, PickledTensor<'a>) -> Result<()>,
    /// For each object, the last round in which it is not to be entered, or [`IN_PROGRESS`] or [`NO_TENSORS`].
    ///
    /// Objects of unknown classes may all refer to each other, so each is entered once in a round. One begins with
    /// each entry of the root, and after each outermost object of an unknown class.
    skip_until: Vec<u32>,
    round: u32,
    /// How often the walk has skipped an object that may give tensors when it is reached in another way.
    revisits: usize,
    path: String,
    depth: usize,
    /// How many objects of unknown classes we are inside.
    unknown_depth: usize,
    /// Whether one of those is from the [`OPAQUE_PACKAGES`].
    is_in_opaque: bool,
    is_in_module: bool,
    /// The tensors so far.
    count: usize,
    others: NonTensors,
}

impl Walk<'_, '_> {
    fn is_plain(&self, item: Item) -> bool {
        !self.heap.object(item).is_some_and(Object::may_hold_tensors) || self.heap.scalar(item).is_some()
    }

    /// Lists `item` under the current path.
    fn leave_out(&mut self, item: Item) -> Result<()> {
        self.leave_out_as(item, "")
    }

    /// Lists `item` under the current path, with a `remark` after its type.
    fn leave_out_as(&mut self, item: Item, remark: &str) -> Result<()> {
        let heap = self.heap;
        let type_name = || match heap.tensor(item) {
            Ok(Some(_)) => "torch.Tensor".into(),
            Ok(None) | Err(_) => heap.type_name(item),
        };
        self.others.left_out.add(&heap.budget, &self.path, item, || type_name() + remark)
    }

    fn visit(&mut self, item: Item) -> Result<()> {
        let heap = self.heap;
        heap.budget.spend(VISIT)?;
        let position = match item {
            Item::Object(position) if self.skip_until[position as usize] != NO_TENSORS => position as usize,
            Item::Object(_) | Item::None | Item::Bool(_) | Item::Int(_) => return self.leave_out(item),
        };
        if self.skip_until[position] >= self.round {
            self.revisits += 1;
            return self.leave_out_as(item, ", which also has another name");
        }
        let name = if self.depth == 0 { LONE_NAME } else { &self.path };
        if let Some(tensor) = heap.tensor_or_array(item).map_err(|error| error.about_tensor(name))? {
            if self.is_in_opaque && matches!(&tensor, PickledTensor::Array(array) if !array.is_tensor) {
                self.revisits += 1;
                return self.leave_out(item);
            }
            heap.budget.spend(2 * size_of::<Entry>() + 4 * name.len() + 32 * tensor.shape().len().saturating_sub(4))?;
            self.count += 1;
            self.others.tensors.push(item);
            (self.found)(name, tensor)?;
            // A subclass may keep its scales in attributes.
            self.skip_until[position] = IN_PROGRESS;
            self.pairs(heap.attributes(item))?;
            self.skip_until[position] = 0;
            return Ok(());
        }
        if self.is_plain(item) {
            return self.leave_out(item);
        }
        let (count, revisits, listed) = (self.count, self.revisits, self.others.left_out.count());
        self.skip_until[position] = IN_PROGRESS;
        let is_container = self.enter(item)?;
        let parts = self.others.left_out.count() - listed;
        if self.count == count && self.depth > 0 && (parts > MAX_LISTED_PARTS || (parts == 0 && !self.is_in_module)) {
            self.others.left_out.truncate(listed);
            self.leave_out(item)?;
        }
        // A container that is reached again gives its tensors again, as a shared module does in a state dict.
        self.skip_until[position] = match self.count > count {
            true if is_container => 0,
            false if self.revisits == revisits => NO_TENSORS,
            _ => self.round,
        };
        self.round += u32::from(self.depth == 1 || (!is_container && self.unknown_depth == 0));
        Ok(())
    }

    /// Visits what `item` holds, and says whether it is a container or a module, rather than an unknown object.
    fn enter(&mut self, item: Item) -> Result<bool> {
        let heap = self.heap;
        if let Some(items) = heap.sequence(item) {
            if items.is_empty() || !items.iter().all(|&item| self.is_plain(item)) {
                return self.items(items).map(|()| true);
            }
            heap.budget.spend(VISIT / 2 * items.len())?;
            return self.leave_out(item).map(|()| true);
        }
        if let Some(Object::Dict(_)) = heap.object(item) {
            return self.pairs(item).map(|()| true);
        }
        let Some(&Object::Call(_, arguments, _)) = heap.object(item) else {
            return self.leave_out(item).map(|()| false);
        };
        let arguments = heap.sequence(arguments).unwrap_or_default();
        let (state, filled) = heap.instance_state(item).map_or((Item::None, &[][..]), |own| (own.state, &own.items));
        let first = arguments.first().copied().unwrap_or_default();
        // A compiled module is made from the one inside it, and a traced one from its attributes.
        if let Some((b"torch._dynamo.eval_frame", b"OptimizedModule", _)) = heap.call(item) {
            return self.under("_orig_mod", |walk| walk.visit(first)).map(|()| true);
        }
        for attributes in [state, first] {
            // Searching a shared state again and again must count.
            let cost = |(key, _)| VISIT + heap.text(key).map_or(0, <[u8]>::len) / VISIT;
            heap.pairs(attributes).try_for_each(|pair| heap.budget.spend(cost(pair)))?;
            if heap.get(attributes, "_parameters").and(heap.get(attributes, "_modules")).is_some() {
                return self.module(item, attributes).map(|()| true);
            }
        }
        if heap.pairs(item).next().is_some() || !filled.is_empty() {
            self.pairs(item)?;
            self.items(filled)?;
            let is_standard = matches!(heap.call(item), Some((b"collections", ..)));
            if !is_standard && (!arguments.is_empty() || (state != Item::None && heap.pairs(state).next().is_none())) {
                self.leave_out_as(item, ", apart from its items")?;
            }
            // A dict whose keys are also its attributes has them twice. A state dict's versions are torch's own matter.
            let keys: HashSet<_> = heap.pairs(item).filter_map(|(key, _)| heap.text(key)).collect();
            let others = heap
                .pairs(state)
                .filter(|&(key, _)| heap.text(key).is_some_and(|key| key != b"_metadata" && !keys.contains(key)));
            return others
                .enumerate()
                .try_for_each(|(position, (key, value))| self.child(key, position, value))
                .map(|()| true);
        }
        if matches!(heap.call(item), Some((b"collections", b"OrderedDict" | b"defaultdict", _))) {
            return Ok(true);
        }
        // A named tuple is as good as a plain one.
        self.unknown(item, arguments, state).map(|()| state == Item::None)
    }

    /// Visits what an object of an unknown class is made from, and lists it as a whole if that holds no tensor.
    fn unknown(&mut self, item: Item, arguments: &[Item], state: Item) -> Result<()> {
        let (heap, before, listed, was_in_opaque) =
            (self.heap, self.count, self.others.left_out.count(), self.is_in_opaque);
        let module = heap.call(item).map_or(&[][..], |(module, ..)| module);
        self.is_in_opaque |= OPAQUE_PACKAGES.iter().any(|package| module.starts_with(package));
        self.unknown_depth += 1;
        self.items(arguments)?;
        match heap.sequence(state) {
            // The attributes of a class with slots.
            Some(&[own, slots]) if heap.pairs(slots).next().is_some() => {
                self.pairs(own).and_then(|()| self.pairs(slots))?
            }
            _ if state == Item::None => {}
            _ => self.deeper(|walk| walk.visit(state))?,
        }
        (self.unknown_depth, self.is_in_opaque) = (self.unknown_depth - 1, was_in_opaque);
        if self.count > before {
            return Ok(());
        }
        if self.unknown_depth == 0 && self.others.first_object.is_none() {
            self.others.first_object = Some((TreePath::name_of(&self.path).into(), heap.type_name(item)));
        }
        self.others.left_out.truncate(listed);
        self.leave_out(item)
    }

    /// Visits what `state_dict()` would give for the module `item`, whose attributes are `state`.
    fn module(&mut self, item: Item, state: Item) -> Result<()> {
        let heap = self.heap;
        let members = |name| heap.pairs(heap.get(state, name).unwrap_or_default());
        let set = heap.get(state, "_non_persistent_buffers_set").unwrap_or_default();
        let set = heap
            .sequence(heap.call(set).and_then(|(.., arguments)| arguments.first().copied()).unwrap_or(set))
            .unwrap_or_default();
        for name in set.iter().copied().chain(members("_buffers").map(|(name, _)| name)) {
            heap.budget.spend(VISIT + heap.text(name).map_or(0, <[u8]>::len))?;
        }
        let transient: HashSet<_> = set.iter().filter_map(|&name| heap.text(name)).collect();
        let is_transient = |&(name, _): &(Item, Item)| heap.text(name).is_some_and(|name| transient.contains(name));
        let buffers = members("_buffers").filter(|buffer| !is_transient(buffer));
        // A quantized layer keeps its weights in an object of its own, which must be reported as ignored.
        let packed =
            heap.pairs(state).filter(|&(_, value)| matches!(heap.call(value), Some((b"torch", b"ScriptObject", _))));
        let all = members("_parameters").chain(buffers).chain(packed).chain(members("_modules"));

        let was_in_module = std::mem::replace(&mut self.is_in_module, true);
        if !was_in_module {
            self.leave_out_as(item, ", apart from its state dict")?;
        }
        for (position, (name, member)) in all.enumerate() {
            if member == Item::None { heap.budget.spend(VISIT) } else { self.child(name, position, member) }?;
        }
        self.is_in_module = was_in_module;
        for (position, (name, value)) in members("_buffers").filter(is_transient).chain(heap.pairs(state)).enumerate() {
            if !matches!((heap.tensor(value), heap.array(value)), (Ok(None), Ok(None))) {
                let remark = ", which is not in its module's state dict";
                self.under_key(name, position, |walk| walk.leave_out_as(value, remark))?;
            }
        }
        Ok(())
    }

    fn items(&mut self, items: &[Item]) -> Result<()> {
        items.iter().enumerate().try_for_each(|(position, &item)| self.under(position, |walk| walk.visit(item)))
    }

    fn pairs(&mut self, dict: Item) -> Result<()> {
        self.heap.pairs(dict).enumerate().try_for_each(|(position, (key, value))| self.child(key, position, value))
    }

    fn child(&mut self, key: Item, position: usize, value: Item) -> Result<()> {
        if self.depth == 0 && self.label(key, value)? {
            return Ok(());
        }
        self.under_key(key, position, |walk| walk.visit(value))
    }

    /// Keeps an entry of the root as a scalar or as metadata, and says whether it is one.
    fn label(&mut self, key: Item, value: Item) -> Result<bool> {
        let (heap, labels) = (self.heap, &mut self.others.labels);
        let Some(key) = heap.text(key) else { return Ok(false) };
        let text = heap.text(value);
        heap.budget.spend((8 * VISIT + key.len()).saturating_add(text.map_or(0, <[u8]>::len)))?;
        let lossy = |text| String::from_utf8_lossy(text).into_owned();
        match (text.map(lossy).or(heap.numpy_text(value)?), heap.scalar(value)) {
            (Some(text), _) => _ = labels.metadata.insert(lossy(key), text),
            (_, Some(scalar)) => _ = labels.scalars.insert(lossy(key), scalar),
            (None, None) => return Ok(false),
        }
        Ok(true)
    }

    /// Goes down to `key`, or to its `position` if the key is neither text nor a number, and so is left out.
    fn under_key(&mut self, key: Item, position: usize, visit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match (self.heap.text(key), self.heap.scalar(key)) {
            (Some(text), _) => {
                self.heap.budget.spend(text.len())?;
                self.under(String::from_utf8_lossy(text), visit)
            }
            (_, Some(number)) => self.under(number, visit),
            (None, None) => match self.heap.numpy_text(key)? {
                Some(text) => self.under(text, visit),
                None => {
                    self.under(format_args!("<key {position}>"), |walk| walk.leave_out_as(key, ", as a key"))?;
                    self.under(position, visit)
                }
            },
        }
    }

    fn under(&mut self, name: impl Display, visit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let len = self.path.len();
        let _ = write!(self.path, "{}{name}", if len > 0 { "." } else { "" });
        self.deeper(visit)?;
        self.path.truncate(len);
        Ok(())
    }

    fn deeper(&mut self, visit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth >= MAX_NESTING {
            return Err(err!(Limit, "the pickle's objects are nested deeper than the limit of {MAX_NESTING}")
                .with_values(MAX_NESTING, self.depth + 1));
        }
        self.depth += 1;
        visit(self).map(|()| self.depth -= 1)
    }
}
