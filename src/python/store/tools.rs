//! The store's methods behind `fatwood.convert`, `from_pretrained`, and the commands `inspect` and `diff`.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::handle::PyStore;
use super::labels;
use super::snapshot::{PySnapshot, unwrap_all};
use crate::python::tensor::{PyTensor, nested};
use crate::store::{ConvertOptions, Listed, Quantization, page_in};
use crate::{DType, PathFilter, Store};

type ListedTuple = (PySnapshot, Option<usize>, Option<String>);

#[pymethods]
impl PyStore {
    /// Each chosen snapshot, the position of the one that it is tied to, and its scheme or why it cannot be read.
    fn entries(&self, py: Python<'_>) -> PyResult<Vec<ListedTuple>> {
        let listed = self.with(py, Store::list)?.into_iter();
        Ok(listed.map(|Listed { snapshot, tied_to, remark }| (PySnapshot(snapshot), tied_to, remark)).collect())
    }

    fn absent(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.with(py, Store::absent)
    }

    fn misaligned_bytes(&self, py: Python<'_>) -> PyResult<Vec<(String, PyTensor)>> {
        Ok(self.with(py, Store::misaligned_bytes)?.into_iter().map(|(name, bytes)| (name, PyTensor(bytes))).collect())
    }

    #[staticmethod]
    fn page_in(py: Python<'_>, tensors: Vec<PyRef<'_, PyTensor>>) -> PyResult<()> {
        let tensors: Vec<_> = tensors.iter().map(|tensor| tensor.0.clone()).collect();
        Ok(py.detach(|| page_in(&tensors))?)
    }

    fn summarize<'py>(&self, snapshots: &Bound<'py, PyAny>) -> PyResult<Vec<Option<Bound<'py, PyDict>>>> {
        let (py, snapshots) = (snapshots.py(), unwrap_all(snapshots)?);
        let all = self.with(py, |store| store.summarize(&snapshots))?;
        let dicts = all.into_iter().map(|found| {
            let Some(found) = found else { return Ok(None) };
            let dict = PyDict::new(py);
            dict.set_item("min", found.range.map(|range| range.0))?;
            dict.set_item("max", found.range.map(|range| range.1))?;
            dict.set_item("mean", found.range.map(|_| found.mean))?;
            dict.set_item("nan", found.nans)?;
            dict.set_item("inf", found.infinities)?;
            dict.set_item("histogram", found.histogram)?;
            Ok(Some(dict))
        });
        dicts.collect()
    }

    /// For each pair, whether the two are identical, and their largest difference.
    fn compare(&self, py: Python<'_>, pairs: Vec<[PyRef<'_, PySnapshot>; 2]>) -> PyResult<Vec<(bool, Option<f64>)>> {
        let pairs: Vec<_> = pairs.into_iter().map(|pair| pair.map(|snapshot| snapshot.0.clone())).collect();
        Ok(self
            .with(py, |store| store.compare(&pairs))?
            .into_iter()
            .map(|found| (found.is_identical, found.error))
            .collect())
    }

    fn ignored_literals(&self, py: Python<'_>) -> PyResult<BTreeMap<String, Option<String>>> {
        self.with(py, Store::ignored_literals)
    }

    /// Saves the tensors of `source`, and returns the changes and the warnings.
    #[allow(clippy::too_many_arguments)]
    fn convert<'py>(
        &self,
        source: &Bound<'py, Self>,
        dtype: Option<DType>,
        layout: Option<&str>,
        kinds: &Bound<'_, PyAny>,
        bits: Option<usize>,
        block: Option<&Bound<'_, PyAny>>,
        burn: &str,
        quantize_filter: Option<PathFilter>,
    ) -> PyResult<(Vec<Bound<'py, PyDict>>, Vec<String>)> {
        let (block, dialect) =
            (block.map(|block| nested::shape(nested::integers(block)?)).transpose()?, labels::dialect(burn)?);
        let recipe = ConvertOptions {
            dtype,
            layout: layout.map(str::parse).transpose()?,
            kinds: labels::strings("kinds", kinds)?,
            quantization: bits.map(|bits| Quantization { bits, block, dialect, filter: quantize_filter }),
        };
        let (py, source) = (source.py(), source.get().store()?);
        let (changes, saved) = self.change(py, |store| store.convert(&source, &recipe))?;
        let dicts = changes.into_iter().map(|change| {
            let dict = PyDict::new(py);
            dict.set_item("sources", change.sources)?;
            dict.set_item("name", change.name)?;
            dict.set_item("steps", change.steps)?;
            if let Some(report) = change.quantized {
                dict.set_item("block", report.block)?;
                dict.set_item("error", report.distortion.relative_error())?;
            }
            Ok(dict)
        });
        Ok((dicts.collect::<PyResult<_>>()?, saved.warnings))
    }
}
