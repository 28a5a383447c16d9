//! Small values that Python spells as strings and dicts: metadata, scalars, layouts and quantization options.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyDict, PyMapping, PyString, PyTuple};

use crate::python::errors::{type_error, value_error};
use crate::python::type_name;
use crate::tensor::quant::GgmlType;
use crate::{Blocks, BoolStore, Dialect, Layout, LayoutMap, Packing, QuantScheme, Reading, Scalar};

const DIALECTS: [(&str, Dialect); 2] = [("0.21", Dialect::Burn21), ("0.22", Dialect::Burn22)];

pub(crate) fn choose<T: Copy>(option: &str, given: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let unknown = || {
        value_error(format!(
            "{option} is one of {:?}, not {given:?}",
            choices.iter().map(|(name, _)| name).collect::<Vec<_>>()
        ))
    };
    choices.iter().find(|(name, _)| *name == given).map(|(_, value)| *value).ok_or_else(unknown)
}

pub(crate) fn dialect(burn: &str) -> PyResult<Dialect> {
    choose("burn", burn, &DIALECTS)
}

pub(crate) fn bool_store(name: &str) -> PyResult<BoolStore> {
    choose(
        "bool_store",
        &name.to_lowercase(),
        &[("native", BoolStore::Native), ("u8", BoolStore::U8), ("u32", BoolStore::U32)],
    )
}

/// A number of bytes, or text such as "5GB" or "512MiB".
pub(crate) fn byte_count(size: &Bound<'_, PyAny>) -> PyResult<u64> {
    let unusable =
        || value_error(format!("expected a number of bytes, or text such as \"5GB\" or \"512MiB\", not {size:?}"));
    let Ok(text) = size.extract::<&str>() else {
        return size.extract().ok().filter(|_| !size.is_instance_of::<PyBool>()).ok_or_else(unusable);
    };
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (base, power) = match unit.trim().to_uppercase().as_bytes() {
        [] | [b'B'] => (1.0, Some(0)),
        [prefix, rest @ ..] if [&b""[..], b"B", b"IB"].contains(&rest) => {
            (if rest == b"IB" { 1024f64 } else { 1000.0 }, b"BKMGT".iter().position(|known| known == prefix))
        }
        _ => (1.0, None),
    };
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    number.zip(power).map(|(number, power)| (number * base.powi(power as i32)).round() as u64).ok_or_else(unusable)
}

pub(crate) fn reading(blocks: Option<&str>, packing: Option<&str>) -> PyResult<Reading> {
    Ok(Reading {
        blocks: blocks
            .map(|name| choose("blocks", name, &[("rectangles", Blocks::Rectangles), ("runs", Blocks::Runs)]))
            .transpose()?,
        packing: packing
            .map(|name| choose("packing", name, &[("flat", Packing::Flat), ("lines", Packing::Lines)]))
            .transpose()?,
    })
}

pub(crate) fn scheme<'py>(py: Python<'py>, scheme: &QuantScheme) -> PyResult<Bound<'py, PyDict>> {
    let dict = [("value", scheme.value().name()), ("scale", scheme.scale().name())].into_py_dict(py)?;
    dict.set_item("block", scheme.block().map(|block| PyTuple::new(py, block)).transpose()?)?;
    dict.set_item("burn", DIALECTS.iter().find(|(_, dialect)| *dialect == scheme.dialect()).map(|(name, _)| name))?;
    Ok(dict)
}

pub(crate) fn ggml_scheme(py: Python<'_>, kind: GgmlType) -> PyResult<Bound<'_, PyDict>> {
    let dict = [("value", Some(kind.name())), ("scale", None), ("burn", None)].into_py_dict(py)?;
    dict.set_item("block", (kind.block_len(),))?;
    Ok(dict)
}

/// Calls `entry` with each key and value of `mapping`, which errors call `what`.
pub(crate) fn each_entry<'py>(
    what: &str,
    mapping: &Bound<'py, PyAny>,
    mut entry: impl FnMut(&str, &Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let mapping = mapping
        .cast::<PyMapping>()
        .map_err(|_| type_error(format!("{what} must be a mapping, not {}", type_name(mapping))))?;
    for (key, value) in mapping.keys()?.iter().zip(mapping.values()?) {
        let key = key
            .cast::<PyString>()
            .map_err(|_| type_error(format!("the keys of {what} must be strings, but {key:?} is not")))?;
        entry(key.to_str()?, &value)?;
    }
    Ok(())
}

pub(crate) fn strings(what: &str, mapping: &Bound<'_, PyAny>) -> PyResult<Vec<(String, String)>> {
    let mut strings = Vec::new();
    each_entry(what, mapping, |key, value| {
        let not_text = |_| {
            type_error(format!("the values of {what} must be strings, but that of {key:?} is {}", type_name(value)))
        };
        strings.push((key.into(), value.cast::<PyString>().map_err(not_text)?.to_str()?.into()));
        Ok(())
    })?;
    Ok(strings)
}

/// The subclass of `int` that marks a scalar as unsigned, so that a round trip keeps its type.
fn unsigned_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import("fatwood._state_dict")?.getattr("Unsigned")
}

pub(crate) fn scalars(mapping: &Bound<'_, PyAny>) -> PyResult<BTreeMap<String, Scalar>> {
    let mut scalars = BTreeMap::new();
    each_entry("scalars", mapping, |key, value| {
        let is_unsigned = value.is_instance(&unsigned_class(value.py())?)?;
        let scalar = if is_unsigned { value.extract().map(Scalar::UInt) } else { value.extract() };
        scalars.insert(
            key.into(),
            scalar.map_err(|error| crate::python::errors::about(value.py(), error, &format!("scalar {key:?}")))?,
        );
        Ok(())
    })?;
    Ok(scalars)
}

pub(crate) fn scalars_dict(py: Python<'_>, scalars: BTreeMap<String, Scalar>) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    for (key, scalar) in scalars {
        dict.set_item(
            key,
            if let Scalar::UInt(value) = scalar {
                unsigned_class(py)?.call1((value,))?
            } else {
                scalar.into_pyobject(py)?
            },
        )?;
    }
    Ok(dict)
}

impl FromPyObject<'_, '_> for LayoutMap {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(name) = object.extract::<&str>() {
            return Ok(name.parse::<Layout>()?.into());
        }
        strings("layout", &object)?
            .into_iter()
            .try_fold(Self::default(), |map, (path, name)| Ok(map.with(&path, name.parse()?)))
    }
}

impl<'py> IntoPyObject<'py> for LayoutMap {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    /// The layout's name; with exceptions, a dict in which "" is the whole.
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let whole = self.whole.unwrap_or_default().name();
        if self.paths.is_empty() {
            return whole.into_bound_py_any(py);
        }
        let exceptions = self.paths.iter().map(|(path, layout)| (path.as_str(), layout.name()));
        Ok([("", whole)].into_iter().chain(exceptions).into_py_dict(py)?.into_any())
    }
}
