//! Writing a safetensors file or its bytes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::error::err;
use crate::formats::safetensors::{DTYPES, spell};
use crate::python::errors::about_tensor;
use crate::python::store::contents::snapshot_of;
use crate::python::store::handle::warn;
use crate::store::safetensors::SafetensorsWriter;
use crate::tensor::{Foreign, Geometry, Shape, byte_len};
use crate::{DType, Device, Tensor, TensorSnapshot};

type Metadata = Option<BTreeMap<String, String>>;

/// For each dtype that a file can hold: its code there, and its name.
#[pyfunction]
pub(crate) fn safetensors_dtypes() -> Vec<(&'static str, &'static str)> {
    DTYPES.map(|(code, dtype)| (code, dtype.name())).into()
}

/// The code of a dtype and the shape of a tensor, as a file spells them.
#[pyfunction]
pub(crate) fn spell_for_safetensors(dtype: &str, shape: Vec<usize>) -> PyResult<(&'static str, Vec<usize>)> {
    let (code, shape) = spell(dtype.parse()?, &shape)?;
    Ok((code, shape.into_vec()))
}

/// The bytes of a file, exactly as the official library writes them.
///
/// Each tensor is anything that can be saved, or a tuple of a dtype's name, a shape, an address and a length in bytes.
#[pyfunction]
pub(crate) fn serialize_safetensors<'py>(
    tensors: &Bound<'py, PyDict>,
    metadata: Metadata,
) -> PyResult<Bound<'py, PyBytes>> {
    let (py, snapshots) = (tensors.py(), snapshots_of(tensors)?);
    let writer = planned(py, &snapshots, metadata, false)?;
    let len = writer.0.file_len().try_into().unwrap_or(isize::MAX) as usize;
    PyBytes::new_with(py, len, |bytes| Ok(py.detach(|| writer.write_into(bytes))?))
}

/// Saves the same as a file, with checksums.
#[pyfunction]
pub(crate) fn save_safetensors(tensors: &Bound<'_, PyDict>, path: PathBuf, metadata: Metadata) -> PyResult<()> {
    let (py, snapshots) = (tensors.py(), snapshots_of(tensors)?);
    let writer = planned(py, &snapshots, metadata, true)?;
    Ok(py.detach(|| writer.save(&path))?)
}

fn planned<'a>(
    py: Python<'_>,
    snapshots: &'a [TensorSnapshot],
    metadata: Metadata,
    checksums: bool,
) -> PyResult<SafetensorsWriter<'a>> {
    let writer = py.detach(|| SafetensorsWriter::new(snapshots, metadata, checksums))?;
    writer.0.warnings().iter().try_for_each(|warning| warn(warning))?;
    Ok(writer)
}

fn snapshots_of(tensors: &Bound<'_, PyDict>) -> PyResult<Vec<TensorSnapshot>> {
    let snapshot = |(name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        let name: &str = name.extract()?;
        let snapshot = match value.cast::<PyTuple>() {
            Ok(spec) => at_address(spec).map(|tensor| TensorSnapshot::from_tensor(name, &tensor)),
            Err(_) => snapshot_of(name, &value),
        };
        snapshot.map_err(|error| about_tensor(value.py(), error, name))
    };
    // Iterating a dict that another thread changes would panic.
    tensors.copy()?.iter().map(snapshot).collect()
}

fn at_address(spec: &Bound<'_, PyTuple>) -> PyResult<Tensor> {
    let (dtype, shape, address, len): (Bound<'_, PyAny>, Vec<usize>, usize, usize) = spec.extract()?;
    let (dtype, shape): (DType, _) = (dtype.extract::<&str>()?.parse()?, Shape::from_vec(shape));
    let needed = byte_len(&shape, dtype.size())?;
    if needed != len {
        return Err(err!(Value, "shape {shape:?} of {dtype} takes {needed} bytes, not {len}")
            .with_values(needed, len)
            .into());
    }
    if len > 0 && address == 0 {
        return Err(err!(Value, "its address is null").into());
    }
    let (data, strides) =
        (std::ptr::with_exposed_provenance_mut(address), Geometry::contiguous(&shape).byte_strides(dtype.size()));
    let foreign = Foreign { owner: Arc::new(()), data, dtype, shape, strides, writable: false, device: Device::Cpu };
    // SAFETY: as the official `TensorSpec` demands, the caller keeps `len` bytes at the address alive during the save.
    Ok(unsafe { foreign.into_array() }?.into())
}
