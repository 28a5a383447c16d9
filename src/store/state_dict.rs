//! All the tensors of a file, with what the file says beside them.

use alloc::collections::BTreeMap;

use super::TensorSnapshot;
use super::read::{self, Usage};
use super::save::Contents;
use crate::formats::Labels;
use crate::parallel::progress::Reporter;
use crate::prelude::*;
use crate::tensor::Role;
use crate::{LayoutMap, Result, Scalar, Tensor};

/// Named tensors as a file stores them. Saving it writes all of this back, with parameter ids and ties.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StateDict {
    /// The tensors, in the order of the file. Tied names have the same tensor.
    pub tensors: Vec<(String, Tensor)>,
    /// Text saved beside the tensors.
    pub metadata: BTreeMap<String, String>,
    /// Numbers saved beside the tensors.
    pub scalars: BTreeMap<String, Scalar>,
    /// Whose names and shapes the tensors follow.
    pub layout: LayoutMap,
}

impl StateDict {
    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor)
    }

    /// Makes the data of `snapshots`, once for each group that `leaders` ties.
    pub(crate) fn load(
        snapshots: &[TensorSnapshot],
        leaders: &[usize],
        labels: Labels,
        reporter: Option<&Reporter>,
    ) -> Result<Self> {
        let distinct: Vec<_> =
            snapshots.iter().enumerate().filter(|(at, _)| leaders[*at] == *at).map(|(_, snapshot)| snapshot).collect();
        let mut values = read::values(&distinct, Usage::Keep, reporter)?.into_iter();
        let mut tensors: Vec<(String, Tensor)> = Vec::with_capacity(snapshots.len());
        for (snapshot, &leader) in snapshots.iter().zip(leaders) {
            let wrap = |content| Tensor::assemble(content, Role::Plain, snapshot.id, false);
            let tensor = match tensors.get(leader) {
                Some((_, tied)) if tied.id() == snapshot.id => Some(tied.clone()),
                Some((_, tied)) => Some(wrap(tied.content())),
                None => values.next().map(|value| wrap(value.into())),
            };
            tensors.extend(tensor.map(|tensor| (snapshot.full_path().into(), tensor)));
        }
        Ok(Self { tensors, metadata: labels.metadata, scalars: labels.scalars, layout: labels.layout })
    }

    pub(crate) fn contents(&self) -> Result<Contents> {
        let snapshots = self.tensors.iter().map(|(name, tensor)| TensorSnapshot::from_tensor(name, tensor)).collect();
        Contents::labelled(
            snapshots,
            Labels {
                metadata: self.metadata.clone(),
                scalars: self.scalars.clone(),
                layout: self.layout.clone(),
                tree: None,
            },
        )
    }
}
