//! Finding the tensors among a module's attributes or the code's constants, and naming them.

use std::fmt::{Display, Write};
use std::rc::Rc;

use super::classes::{Class, Classes};
use crate::error::{Result, bail, err};
use crate::formats::Entry;
use crate::formats::pytorch::heap::{Heap, Item, Object};
use crate::formats::tree::LONE_NAME;
use crate::limits::MAX_NESTING;

/// The bytes that visiting an item costs, so that the memory budget bounds the time too.
const VISIT: usize = 16;

/// A tensor under one of its names.
pub(super) struct Found {
    pub name: String,
    pub item: Item,
    /// Whether it is a parameter or a buffer, or part of a state that only code could sort into those.
    pub is_state: bool,
}

pub(super) struct Walk<'a, 'w, 'z> {
    heap: &'w Heap<'a>,
    classes: &'w mut Classes<'z>,
    path: String,
    depth: usize,
    found: Vec<Found>,
}

impl<'a, 'w, 'z> Walk<'a, 'w, 'z> {
    pub fn new(heap: &'w Heap<'a>, classes: &'w mut Classes<'z>) -> Self {
        Self { heap, classes, path: String::new(), depth: 0, found: Vec::new() }
    }

    /// The tensors of the module `root`, in the order of its state dict, and whether it is frozen.
    pub fn module(mut self, root: Item) -> Result<(Vec<Found>, bool)> {
        let Some((class, state)) = self.instance(root)?.filter(|(class, _)| class.is_module) else {
            bail!(Format, "the TorchScript archive holds {:?}, and no module", self.heap.type_name(root))
        };
        let is_frozen = !class.sets_state && self.heap.get(state, "training").is_none();
        self.visit(root, false).map(|()| (self.found, is_frozen))
    }

    /// The tensors among the constants in `root`, as the code calls them.
    pub fn constants(mut self, root: Item) -> Result<Vec<Found>> {
        let Some(constants) = self.heap.sequence(root) else { bail!(Format, "the archive's constants are no tuple") };
        for (position, &constant) in constants.iter().enumerate() {
            self.under(format_args!("CONSTANTS.c{position}"), constant, false)?;
        }
        Ok(self.found)
    }

    /// The class and the state of `item`, if it is an instance of one of the archive's classes.
    fn instance(&mut self, item: Item) -> Result<Option<(Rc<Class>, Item)>> {
        let Some(((module, name, _), filled)) = self.heap.call(item).zip(self.heap.instance_state(item)) else {
            return Ok(None);
        };
        Ok(Some((self.classes.get(module, name, &self.heap.budget)?, filled.state)))
    }

    fn visit(&mut self, item: Item, is_state: bool) -> Result<()> {
        let heap = self.heap;
        // A module may give a lone tensor as its state.
        let name = if self.path.is_empty() { LONE_NAME } else { &self.path };
        if let Some(tensor) = heap.tensor(item).map_err(|error| error.about_tensor(name))? {
            heap.budget.spend(3 * size_of::<Entry>() + 4 * name.len() + 32 * tensor.shape().len())?;
            self.found.push(Found { name: name.into(), item, is_state });
            return Ok(());
        }
        if let Some((class, state)) = self.instance(item)? {
            return if class.sets_state { self.deeper(state, true) } else { self.attributes(&class, state, is_state) };
        }
        let items = match heap.call(item) {
            // These only tag a list or a dict with its type.
            Some((b"torch.jit._pickle", _, &[inner, ..])) => return self.deeper(inner, is_state),
            Some((.., arguments)) => arguments,
            None => heap.sequence(item).unwrap_or_default(),
        };
        items.iter().enumerate().try_for_each(|(position, &item)| self.under(position, item, is_state))?;
        heap.pairs(item).enumerate().try_for_each(|(position, pair)| self.entry(position, pair, is_state))
    }

    fn attributes(&mut self, class: &Class, state: Item, is_state: bool) -> Result<()> {
        let heap = self.heap;
        let (mut sorted, mut declared) = ([const { Vec::new() }; 3], 0);
        for (key, value) in heap.pairs(state) {
            let name = heap.text(key).unwrap_or_default();
            heap.budget.spend(VISIT + name.len())?;
            let is_parameter = class.parameters.contains(name);
            let is_buffer = match &class.buffers {
                Some(buffers) => buffers.contains(name),
                None => class.is_module && !matches!(heap.tensor(value), Ok(None)),
            };
            declared += usize::from(is_parameter) + usize::from(is_buffer && class.buffers.is_some());
            sorted[if is_parameter { 0 } else { 2 - usize::from(is_buffer) }].push((key, value));
        }
        if declared < class.parameters.len() + class.buffers.as_ref().map_or(0, |buffers| buffers.len()) {
            bail!(Format, "module {:?} lacks a parameter or a buffer that its class declares", self.path);
        }
        for (pairs, is_state) in sorted.into_iter().zip([true, true, is_state]) {
            pairs.into_iter().enumerate().try_for_each(|(position, pair)| self.entry(position, pair, is_state))?;
        }
        Ok(())
    }

    /// Visits a value under its key, or under its `position` if the key is neither text nor a number.
    fn entry(&mut self, position: usize, (key, value): (Item, Item), is_state: bool) -> Result<()> {
        match (self.heap.text(key), self.heap.scalar(key)) {
            (Some(text), _) => {
                self.heap.budget.spend(text.len())?;
                self.under(String::from_utf8_lossy(text), value, is_state)
            }
            (_, Some(number)) => self.under(number, value, is_state),
            (None, None) => {
                self.under(format_args!("<key {position}>"), key, is_state)?;
                self.under(position, value, is_state)
            }
        }
    }

    fn under(&mut self, name: impl Display, item: Item, is_state: bool) -> Result<()> {
        self.heap.budget.spend(VISIT)?;
        if !self.heap.object(item).is_some_and(Object::may_hold_tensors) {
            return Ok(());
        }
        let len = self.path.len();
        let _ = write!(self.path, "{}{name}", if len > 0 { "." } else { "" });
        self.deeper(item, is_state).map(|()| self.path.truncate(len))
    }

    fn deeper(&mut self, item: Item, is_state: bool) -> Result<()> {
        if self.depth >= MAX_NESTING {
            return Err(err!(Limit, "the module's attributes are nested deeper than the limit of {MAX_NESTING}")
                .with_values(MAX_NESTING, self.depth + 1));
        }
        self.heap.budget.spend(VISIT)?;
        self.depth += 1;
        self.visit(item, is_state).map(|()| self.depth -= 1)
    }
}
