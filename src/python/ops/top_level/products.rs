//! Matrix products, and distances between vectors.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::bail;
use crate::ops::internal::{self as ops, Reduction};
use crate::python::ops::arguments::{Argument, spread_tensors};
use crate::python::ops::{functions, in_place_operations, operations, run};
use crate::tensor::Array;
use crate::{Scalar, Tensor};

operations! {
    register;

    /// The matrix product, with broadcast batches. A vector counts as a row on the left, and a column on the right.
    fn matmul(input: Tensor, other: Tensor) [other] -> Array {
        ops::matmul(&input, &other)
    }

    /// The product of two matrices.
    fn mm(input: Tensor, mat2: Tensor) [mat2] -> Array {
        ops::product_of_ranks(&input, &mat2, [2, 2])
    }

    /// The product of a matrix and a vector.
    fn mv(input: Tensor, vec: Tensor) [vec] -> Array {
        ops::product_of_ranks(&input, &vec, [2, 1])
    }

    /// The inner product of two vectors.
    fn dot(input: Tensor, tensor: Tensor) [tensor] -> Array {
        ops::product_of_ranks(&input, &tensor, [1, 1])
    }

    /// The products of two equally long batches of matrices.
    fn bmm(input: Tensor, mat2: Tensor) [mat2] -> Array {
        ops::bmm(&input, &mat2)
    }

    /// The product of each element of one vector with each of another.
    fn outer(input: Tensor, vec2: Tensor) [vec2] -> Array {
        ops::outer(&input, &vec2)
    }

    /// The cross products of the vectors of three along `dim`, by default the first dimension of that extent.
    fn cross(input: Tensor, other: Tensor, dim: Option<isize>) [other, dim=None] -> Array {
        ops::cross(&input, &other, dim)
    }

    /// The sum of a matrix's diagonal.
    fn trace(input: Tensor) [] -> Array {
        if input.shape().len() != 2 {
            bail!(Value, "it takes a matrix, not shape {:?}", input.shape());
        }
        ops::reduce(Reduction::Sum, &ops::diagonal(&input, 0, [0, 1])?, &[], false, None)
    }
}

in_place_operations! {
    register_in_place;

    /// `beta * input + alpha * mm(mat1, mat2)`.
    fn addmm, addmm_(input: Tensor, mat1: Tensor, mat2: Tensor, beta: Scalar, alpha: Scalar)
    [mat1, mat2, *, beta=Scalar::Int(1), alpha=Scalar::Int(1)] {
        ops::add_to_product(&input, ops::product_of_ranks(&mat1, &mat2, [2, 2])?, beta, alpha)
    }

    /// `beta * input + alpha * bmm(batch1, batch2)`.
    fn baddbmm, baddbmm_(input: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar)
    [batch1, batch2, *, beta=Scalar::Int(1), alpha=Scalar::Int(1)] {
        ops::add_to_product(&input, ops::bmm(&batch1, &batch2)?, beta, alpha)
    }
}

functions! {
    register_plain;

    /// The distance of order `p` from each row of `x1` to each row of `x2`. Every `compute_mode` subtracts the rows.
    fn cdist(x1: Tensor, x2: Tensor, p: f64, compute_mode: &str)
    [x2, p=2.0, compute_mode="use_mm_for_euclid_dist_if_necessary"] -> Array {
        let modes = ["use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"];
        if !modes.contains(&compute_mode) {
            bail!(Value, "compute_mode is one of {modes:?}, not {compute_mode:?}");
        }
        ops::cdist(&x1, &x2, p)
    }

    /// The cosines of the angles between the vectors along `dim`. A length under `eps` counts as `eps`.
    fn cosine_similarity(x1: Tensor, x2: Tensor, dim: isize, eps: f64) [x2, dim=1, eps=1e-8] -> Array {
        ops::cosine_similarity(&x1, &x2, dim, eps)
    }
}

/// The sum of products that `equation` describes, such as "bhqd,bhkd->bhqk". Operands are contracted from the left.
#[pyfunction]
#[pyo3(signature = (equation, /, *operands))]
fn einsum(py: Python<'_>, equation: &str, operands: &Bound<'_, PyTuple>) -> PyResult<Array> {
    let operands = spread_tensors(operands)?;
    run(py, "einsum", operands.bytes(), || ops::einsum(equation, &operands))
}

pub(super) fn register_by_hand(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(einsum, module)?)
}
