//! A tensor as text, in the manner of torch.

use core::fmt;

use num_traits::float::FloatCore;

use super::handle::Role;
use super::{Array, DType, Device, Scalar, Tensor, Value};
use crate::Result;
use crate::prelude::*;

/// Past this many elements, only the edges of each dimension are shown.
const SHOW_ALL: usize = 1000;
const EDGE: usize = 3;
const LINE: usize = 80;

impl Tensor {
    /// The text, or why the elements could not be read.
    pub(crate) fn describe(&self) -> Result<String> {
        let value = self.value()?;
        let elements = match &value {
            Value::Dense(array) if array.dtype().is_scalar() => array.pick(&shown_indices(array.shape()))?,
            Value::Dense(_) | Value::Quantized(_) => Vec::new(),
        };
        Ok(Shown(self, value, elements).to_string())
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.describe() {
            Ok(text) => f.write_str(&text),
            Err(error) => write!(f, "tensor(<{error}>, shape={})", tuple(&self.shape())),
        }
    }
}

/// A tensor, what it holds, and the elements to show.
struct Shown<'a>(&'a Tensor, Value, Vec<Scalar>);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(tensor, value, elements) = self;
        let name = match tensor.role() {
            Role::Plain => "tensor",
            Role::Parameter => "Parameter",
            Role::Buffer { .. } => "Buffer",
        };
        write!(f, "{name}(")?;
        match value {
            Value::Quantized(quantized) => write!(f, "<{}>, shape={}", quantized.format(), tuple(quantized.shape()))?,
            Value::Dense(array) if !array.dtype().is_scalar() => {
                write!(f, "<{}>, shape={}", array.dtype(), tuple(array.shape()))?
            }
            Value::Dense(array) => write_array(f, array, elements, name.len() + 1)?,
        }
        if value.device() != Device::Cpu {
            write!(f, ", device='{}'", value.device())?;
        }
        match tensor.role() {
            Role::Buffer { persistent: false } => f.write_str(", persistent=False")?,
            Role::Plain | Role::Parameter | Role::Buffer { .. } if tensor.requires_grad() => {
                f.write_str(", requires_grad=True")?
            }
            Role::Parameter => f.write_str(", requires_grad=False")?,
            Role::Plain | Role::Buffer { persistent: true } => {}
        }
        f.write_str(")")
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A shape as Python prints it.
pub(crate) fn tuple(shape: &[usize]) -> String {
    let extents: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", extents.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The row-major indices of the elements to show, which are none if even the edges are too many.
fn shown_indices(shape: &[usize]) -> Vec<usize> {
    let abridged = shape.iter().product::<usize>() > SHOW_ALL;
    let shown = |&extent: &usize| if abridged { extent.min(2 * EDGE) } else { extent };
    if !(1..=2 * SHOW_ALL).contains(&shape.iter().map(shown).product()) {
        return Vec::new();
    }
    shape.iter().fold(vec![0], |outer, &extent| {
        let row = positions(extent, abridged);
        outer.iter().flat_map(|outer| row.iter().flatten().map(move |i| outer * extent + i)).collect()
    })
}

fn write_array(f: &mut fmt::Formatter<'_>, array: &Array, elements: &[Scalar], indent: usize) -> fmt::Result {
    let abridged = array.numel() > SHOW_ALL;
    match elements {
        [] if array.numel() == 0 => f.write_str("[]")?,
        [] => f.write_str("[...]")?,
        _ => {
            let rows: Vec<_> = array.shape().iter().map(|&extent| positions(extent, abridged)).collect();
            let cells = cells(elements);
            let width = cells.iter().map(String::len).max().unwrap_or(0);
            write_nested(f, &rows, &mut cells.iter(), width, indent)?;
        }
    }
    if abridged || array.numel() == 0 {
        write!(f, ", shape={}", tuple(array.shape()))?;
    }
    write!(f, ", dtype={}", DType::name(array.dtype()))
}

/// The positions to show, with `None` for the gap.
fn positions(extent: usize, abridged: bool) -> Vec<Option<usize>> {
    if !abridged || extent <= 2 * EDGE {
        return (0..extent).map(Some).collect();
    }
    (0..EDGE).map(Some).chain([None]).chain((extent - EDGE..extent).map(Some)).collect()
}

/// Each value as text, with one notation for all the floats.
fn cells(values: &[Scalar]) -> Vec<String> {
    let sizes = || {
        values.iter().filter_map(|value| match value {
            Scalar::Float(value) if value.is_finite() && *value != 0.0 => Some(value.abs()),
            Scalar::Float(_) | Scalar::Int(_) | Scalar::UInt(_) | Scalar::Bool(_) => None,
        })
    };
    let scientific = sizes().any(|size| !(1e-4..1e8).contains(&size));
    let whole = sizes().all(|size| FloatCore::fract(size) == 0.0);
    let cell = |value: &Scalar| match *value {
        Scalar::Float(value) if !value.is_finite() => value.to_string().to_lowercase(),
        Scalar::Float(value) if scientific => format!("{value:.4e}"),
        Scalar::Float(value) if whole => format!("{value:.0}."),
        Scalar::Float(value) => format!("{value:.4}"),
        Scalar::Int(_) | Scalar::UInt(_) | Scalar::Bool(_) => value.to_string(),
    };
    values.iter().map(cell).collect()
}

fn write_nested(
    f: &mut fmt::Formatter<'_>,
    rows: &[Vec<Option<usize>>],
    cells: &mut core::slice::Iter<'_, String>,
    width: usize,
    indent: usize,
) -> fmt::Result {
    let Some((row, inner)) = rows.split_first() else {
        return write!(f, "{:>width$}", cells.next().map_or("", String::as_str));
    };
    let per_line = if inner.is_empty() { (LINE.saturating_sub(indent) / (width + 2)).max(1) } else { 1 };
    f.write_str("[")?;
    for (count, position) in row.iter().enumerate() {
        match count {
            0 => {}
            _ if count % per_line == 0 => write!(f, ",{}{:indent$} ", "\n".repeat(inner.len().clamp(1, 2)), "")?,
            _ => f.write_str(", ")?,
        }
        match position {
            Some(_) => write_nested(f, inner, cells, width, indent + 1)?,
            None => f.write_str("...")?,
        }
    }
    f.write_str("]")
}
