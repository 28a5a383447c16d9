//! Finding the tensors of a model: in its graph, in the graphs of its nodes, and in its functions.

use std::ops::Range;
use std::rc::Rc;

use super::tensor::{Data, TensorProto};
use super::wire::{self, Message};
use crate::error::{Result, err};
use crate::formats::Ignored;
use crate::formats::common::cursor::Cursor;
use crate::io::checksum;
use crate::limits::MAX_NESTING;
use crate::prelude::*;

/// The most bytes of an attribute that are read, so that two of them can be compared.
const MAX_COMPARED: u64 = 64 << 10;

/// Where in the model a graph lies.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// What tells its names from another graph's, such as `y.then_branch.`. It is empty for the main graph.
    prefix: Rc<str>,
    depth: usize,
}

#[derive(Default)]
pub(super) struct Found {
    initializers: Vec<(Scope, TensorProto)>,
    /// The attributes that hold data, each with its tensor if it is a Constant node's.
    attributes: Vec<(Ignored, Option<(Scope, TensorProto)>)>,
}

struct Node<'a> {
    scope: &'a Scope,
    /// The name of its first output. Unlike its own name, that is never left out.
    output: Range<u64>,
    op_type: Range<u64>,
    is_constant: bool,
}

/// The `parts` after `prefix`, with a dot between them.
fn join(cursor: &mut Cursor<'_>, prefix: &str, parts: &[&Range<u64>]) -> Result<String> {
    cursor.charge((prefix.len() + size_of::<Ignored>()) as u64)?;
    let parts = parts.iter().map(|&part| wire::text(cursor, part.clone())).collect::<Result<Vec<_>>>()?;
    Ok([prefix, &parts.join(".")].concat())
}

impl Found {
    pub fn add_graph(&mut self, cursor: &mut Cursor<'_>, mut graph: Message, scope: &Scope) -> Result<()> {
        if scope.depth > MAX_NESTING {
            let error = err!(Limit, "its graphs nest deeper than the limit of {MAX_NESTING}");
            return Err(error.with_values(MAX_NESTING, scope.depth));
        }
        while let Some(field) = graph.next(cursor)? {
            match field.number {
                1 => self.add_node(cursor, field.message()?, scope)?,
                5 => self.initializers.push((scope.clone(), TensorProto::read(cursor, field.message()?)?)),
                15 => self.initializers.push((scope.clone(), TensorProto::read_sparse(cursor, field.message()?)?)),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn add_function(&mut self, cursor: &mut Cursor<'_>, mut function: Message) -> Result<()> {
        let name = function.find(cursor, 1)?;
        let scope = Scope { prefix: (join(cursor, "", &[&name])? + ".").into(), depth: 1 };
        while let Some(field) = function.next(cursor)? {
            match field.number {
                7 => self.add_node(cursor, field.message()?, &scope)?,
                // The default of one of its attributes.
                11 => {
                    let node = Node {
                        scope: &Scope::default(),
                        output: name.clone(),
                        op_type: name.clone(),
                        is_constant: false,
                    };
                    self.add_attribute(cursor, field.message()?, &node)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_node(&mut self, cursor: &mut Cursor<'_>, mut message: Message, scope: &Scope) -> Result<()> {
        const CONSTANT: &[u8] = b"Constant";
        let (output, op_type) = (message.find(cursor, 2)?, message.find(cursor, 4)?);
        let is_constant =
            op_type.end - op_type.start == CONSTANT.len() as u64 && wire::read(cursor, op_type.clone())? == CONSTANT;
        let node = Node { scope, output, op_type, is_constant };
        while let Some(field) = message.next(cursor)? {
            if field.number == 5 {
                self.add_attribute(cursor, field.message()?, &node)?;
            }
        }
        Ok(())
    }

    fn add_attribute(&mut self, cursor: &mut Cursor<'_>, attribute: Message, node: &Node<'_>) -> Result<()> {
        let (name, prefix) = (attribute.find(cursor, 1)?, &*node.scope.prefix);
        let (mut rest, mut tensor, mut has_data) = (attribute.clone(), None, node.is_constant);
        while let Some(field) = rest.next(cursor)? {
            match field.number {
                5 => (tensor, has_data) = (Some(TensorProto::read(cursor, field.message()?)?), true),
                // Floats, which hold the weights of linear models and of trees; tensors; sparse ones.
                7 | 10 | 22 | 23 => has_data = true,
                6 | 11 => {
                    let prefix = join(cursor, prefix, &[&node.output, &name])? + ".";
                    self.add_graph(
                        cursor,
                        field.message()?,
                        &Scope { prefix: prefix.into(), depth: node.scope.depth + 1 },
                    )?;
                }
                _ => {}
            }
        }
        if has_data { self.note_attribute(cursor, attribute.0, name, tensor, node) } else { Ok(()) }
    }

    fn note_attribute(
        &mut self,
        cursor: &mut Cursor<'_>,
        bytes: Range<u64>,
        name: Range<u64>,
        tensor: Option<TensorProto>,
        node: &Node<'_>,
    ) -> Result<()> {
        let parts = [&node.output, &name];
        let name = join(cursor, &node.scope.prefix, &parts[..if node.is_constant { 1 } else { 2 }])?;
        let kind = format!("data of a {} node", wire::text(cursor, node.op_type.clone())?);
        cursor.charge((kind.len() + size_of::<TensorProto>()) as u64)?;
        let is_external = tensor.as_ref().is_some_and(|tensor| matches!(tensor.data, Data::External(_)));
        let mut ignored = Ignored::unread(name, kind);
        if bytes.end - bytes.start <= MAX_COMPARED && !is_external {
            cursor.position = bytes.start;
            ignored.literal = Some(format!("<{:016x}>", checksum(cursor.take((bytes.end - bytes.start) as usize)?)));
        }
        let named = |tensor| TensorProto { name: ignored.name[node.scope.prefix.len()..].into(), ..tensor };
        let constant = tensor.filter(|_| node.is_constant).map(|tensor| (node.scope.clone(), named(tensor)));
        self.attributes.push((ignored, constant));
        Ok(())
    }

    /// The tensors to load, under distinct names. All else is added to `ignored`.
    ///
    /// Some exporters keep all the weights in Constant nodes, so those load if there is no initializer.
    pub fn finish(self, cursor: &mut Cursor<'_>, ignored: &mut Vec<Ignored>) -> Result<Vec<TensorProto>> {
        let (loads_constants, mut tensors) = (self.initializers.is_empty(), self.initializers);
        for (attribute, constant) in self.attributes {
            match constant.filter(|_| loads_constants) {
                Some(constant) => tensors.push(constant),
                None => ignored.push(attribute),
            }
        }
        let mut counts = HashMap::<&str, usize>::default();
        tensors.iter().for_each(|(_, tensor)| *counts.entry(&tensor.name).or_default() += 1);
        let is_shared: Vec<_> = tensors.iter().map(|(_, tensor)| counts[&*tensor.name] > 1).collect();
        drop(counts);
        let qualify = |((scope, mut tensor), is_shared): ((Scope, TensorProto), bool)| {
            if is_shared {
                cursor.charge(scope.prefix.len() as u64)?;
                tensor.name.insert_str(0, &scope.prefix);
            }
            Ok(tensor)
        };
        tensors.into_iter().zip(is_shared).map(qualify).collect()
    }
}
