//! Arranges the operands of a matrix product for its kernels.

use super::batch::MatrixBatch;
use super::check::{MatmulShapes, check_bmm, check_linear, check_matmul, check_outer, matmul_dtype, weight_matrices};
use super::product::MatmulPlan;
use crate::error::Result;
use crate::ops::elementwise::{Binary, binary};
use crate::ops::kernel::{
    ComputeType, Epilogue, Fusion, compute_dtype, dense_floats, dense_or_quantized, layer_parameter, map_rows,
    slice_of, update_slice_with,
};
use crate::tensor::{Array, DType, Tensor, Value};

/// `input` times the transpose of `weight`, plus `bias`. The result has the dtype of `input`.
pub(crate) fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Array> {
    fused_linear(input, weight, bias, &Fusion::default())
}

/// [`linear`], and then what `fusion` says.
pub(crate) fn fused_linear(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    fusion: &Fusion<'_>,
) -> Result<Array> {
    let (input, weight) = (dense_floats(input)?, weight_matrices(weight)?);
    let (outer, [outputs, depth]) = check_linear(input.shape(), &weight.geometry.shape)?;
    let bias = bias.map(|bias| layer_parameter("bias", bias, &[outputs], &input)).transpose()?;
    let left = input.clone().cast(compute_dtype(input.dtype()))?.reshape(&[outer.iter().product(), depth])?.into();
    let shape = [outer, &[outputs]].concat();
    let plan = MatmulPlan { left: &left, right: &weight.transposed() };
    fusion.run(
        (&shape, shape.len() - 1, input.dtype()),
        bias.as_ref(),
        |epilogue, output| plan.run(epilogue, output),
        |bias, output| plan.by_tiles(bias, output, &|_| {}),
    )
}

/// The product, in the dtype of `left`.
fn multiply(left: &MatrixBatch, right: &MatrixBatch, shape: &[usize]) -> Result<Array> {
    let plan = MatmulPlan { left, right };
    if left.holds(DType::F64) {
        return Array::compute(shape, |output| plan.by_tiles::<f64>(None, output, &|_| {}));
    }
    Array::compute(shape, |output| plan.run(&Epilogue::default(), output))
}

/// Torch's `matmul`, except that the dtypes may differ, and either operand may be quantized.
pub(crate) fn matmul(left: &Tensor, right: &Tensor) -> Result<Array> {
    let (left, right) = (dense_or_quantized(left)?, dense_or_quantized(right)?);
    let MatmulShapes { left_batch, right_batch, batch, rows, depth, columns, shape } =
        check_matmul(left.shape(), right.shape())?;
    let dtype = matmul_dtype(left.dtype(), right.dtype())?;
    let shapes = [[left_batch, &[rows, depth]].concat(), [right_batch, &[depth, columns]].concat()];
    if !dtype.is_float() {
        let expand = |value: &Value, shape: &[usize]| {
            value.clone().cast(DType::I64)?.reshape(shape)?.broadcast(&[&batch, &shape[shape.len() - 2..]].concat())
        };
        return integer_matmul(&expand(&left, &shapes[0])?, &expand(&right, &shapes[1])?, &shape)?.cast(dtype);
    }

    // The left operand is widened as a whole, so a large narrow one is swapped to the right by transposing.
    if batch.is_empty() && left.dtype() != compute_dtype(dtype) && rows > columns.max(1) {
        let wide = right.cast(compute_dtype(dtype))?.reshape(&shapes[1])?;
        let (wide, narrow) = (MatrixBatch::from(wide).transposed(), MatrixBatch::new(left)?.transposed());
        let product = multiply(&wide, &narrow, &[columns, rows])?;
        return product.permuted(&[1, 0])?.copy_as(dtype)?.reshape(&shape);
    }
    let (left, right) =
        (left.clone().cast(compute_dtype(dtype))?, MatrixBatch::new(right.clone())?.reshaped(&shapes[1])?);
    let (left, right) = match right_batch {
        [] => (left.reshape(&[left_batch.iter().product::<usize>() * rows, depth])?.into(), right),
        _ => (MatrixBatch::from(left.reshape(&shapes[0])?).batched(&batch)?, right.batched(&batch)?),
    };
    multiply(&left, &right, &shape)?.cast(dtype)
}

/// The products of two equally long batches of matrices.
pub(crate) fn bmm(left: &Tensor, right: &Tensor) -> Result<Array> {
    check_bmm(&left.shape(), &right.shape())?;
    matmul(left, right)
}

/// The product of each element of one vector with each of another.
pub(crate) fn outer(left: &Tensor, right: &Tensor) -> Result<Array> {
    check_outer(&left.shape(), &right.shape())?;
    binary(Binary::Mul, &left.unsqueeze(1)?.into(), &right.into())
}

/// The product of two equally long batches of integer matrices. It wraps around on overflow.
fn integer_matmul(left: &Array, right: &Array, shape: &[usize]) -> Result<Array> {
    let (right, rank) = (right.clone().contiguous()?, left.shape().len());
    let (rows, depth, columns) = (left.shape()[rank - 2], left.shape()[rank - 1], right.shape()[rank - 1]);
    map_rows(left, depth, (shape, columns), |_, number, row: &[i64], output: &mut [i64]| {
        output.fill(0);
        for (&factor, line) in
            row.iter().zip(slice_of::<i64>(&right)[number / rows * depth * columns..].chunks(columns))
        {
            update_slice_with(output, line, &move |sum, x: i64| sum.plus(x.times(factor)));
        }
        Ok(())
    })
}
