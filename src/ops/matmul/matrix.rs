//! Matrices that know their bounds, and the one call into the `gemm` crate.

use std::marker::PhantomData;
use std::ops::Range;

use crate::error::Result;
use crate::ops::kernel::Real;
use crate::tensor::{RawSlice, Scratch};

/// A strided matrix within a slice.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T> {
    elements: RawSlice<'a, T>,
    start: isize,
    /// Rows, then columns.
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<'a, T: Copy> Matrix<'a, T> {
    pub fn new(elements: impl Into<RawSlice<'a, T>>, start: isize, shape: [usize; 2], strides: [isize; 2]) -> Self {
        let elements = elements.into();
        // The stride of a single line may be anything, and the crate picks its kernels by them.
        let strides = [0, 1].map(|dim| if shape[dim] > 1 { strides[dim] } else { 1 });
        let reach = [0, 1].map(|dim| (shape[dim] as i128 - 1) * strides[dim] as i128);
        let low = start as i128 + reach[0].min(0) + reach[1].min(0);
        let high = start as i128 + reach[0].max(0) + reach[1].max(0);
        assert!(shape.contains(&0) || 0 <= low && high < elements.len() as i128);
        Self { elements, start, shape, strides }
    }

    pub fn row_major(elements: &'a [T], shape: [usize; 2]) -> Self {
        Self::new(elements, 0, shape, [shape[1] as isize, 1])
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub fn strides(&self) -> [isize; 2] {
        self.strides
    }

    /// The address of a row's first element, for a kernel that steps through it without checks.
    #[inline(always)]
    pub fn row_start(&self, row: usize) -> *const T {
        assert!(row < self.shape[0]);
        self.elements.as_ptr().wrapping_offset(self.start + row as isize * self.strides[0])
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> T {
        self.elements.get((self.start + row as isize * self.strides[0] + column as isize * self.strides[1]) as usize)
    }

    /// A row, which must be contiguous.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        assert!(self.strides[1] == 1);
        self.elements.slice((self.start + row as isize * self.strides[0]) as usize, self.shape[1])
    }

    pub fn copy_row(&self, row: usize, target: &mut [T]) {
        if self.strides[1] == 1 {
            return target.copy_from_slice(self.row(row));
        }
        for (column, element) in target.iter_mut().enumerate() {
            *element = self.get(row, column);
        }
    }
}

impl<'a> Matrix<'a, f32> {
    /// A row, in place if it is contiguous.
    pub fn contiguous_row<'b>(&self, row: usize, copy: &'b mut Scratch) -> Result<&'b [f32]>
    where
        'a: 'b,
    {
        if self.strides[1] == 1 {
            return Ok(self.row(row));
        }
        let copy = copy.slice(self.shape[1])?;
        self.copy_row(row, copy);
        Ok(copy)
    }
}

/// A rectangle of one of a batch of row-major matrices, which no one else can reach.
pub(crate) struct Tile<'a, T> {
    pub batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    corner: *mut T,
    /// The position of the corner among all the elements.
    start: usize,
    stride: usize,
    borrow: PhantomData<&'a mut T>,
}

// SAFETY: a tile is an exclusive borrow of its elements, so it can move to another thread as `&mut [T]` can.
unsafe impl<T: Send> Send for Tile<'_, T> {}

/// Cuts `elements`, which are matrices of `shape`, into tiles of at most `size`. Neither has an extent of zero.
pub(crate) fn tiles<T: Send>(
    elements: &mut [T],
    shape: [usize; 2],
    size: [usize; 2],
) -> impl ExactSizeIterator<Item = Tile<'_, T>> + Send {
    let [down, across] = [0, 1].map(|dim| shape[dim].div_ceil(size[dim]));
    let batches = elements.len() / shape[0] / shape[1];
    let all = Tile::whole(elements, [batches * shape[0], shape[1]]);
    (0..batches * down * across).map(move |number| {
        let all = &all;
        let span = |dim: usize, at: usize| at * size[dim]..shape[dim].min((at + 1).saturating_mul(size[dim]));
        let (batch, rows, columns) =
            (number / across / down, span(0, number / across % down), span(1, number % across));
        // Each number comes up once, so the tiles do not overlap.
        let start = (batch * shape[0] + rows.start) * shape[1] + columns.start;
        Tile {
            batch,
            rows,
            columns,
            corner: all.corner.wrapping_add(start),
            start,
            stride: shape[1],
            borrow: PhantomData,
        }
    })
}

impl<'a, T> Tile<'a, T> {
    pub fn whole(elements: &'a mut [T], [rows, columns]: [usize; 2]) -> Self {
        assert!(rows.checked_mul(columns) == Some(elements.len()));
        let corner = elements.as_mut_ptr();
        Self { batch: 0, rows: 0..rows, columns: 0..columns, corner, start: 0, stride: columns, borrow: PhantomData }
    }

    /// Its rows and columns within its matrix.
    pub fn ranges(&self) -> (Range<usize>, Range<usize>) {
        (self.rows.clone(), self.columns.clone())
    }

    /// Where among all the elements one of its lines starts.
    #[inline(always)]
    pub fn offset(&self, line: usize) -> usize {
        self.start + line * self.stride
    }

    /// Its part of one row, which counts from its own first.
    #[inline(always)]
    pub fn line(&mut self, line: usize) -> &mut [T] {
        assert!(line < self.rows.len());
        // SAFETY: the line covers only this tile's columns of one of its rows, and borrows `self` mutably.
        unsafe { std::slice::from_raw_parts_mut(self.corner.add(line * self.stride), self.columns.len()) }
    }

    /// The first element of a rectangle within it, and the distance between rows, for a kernel that writes there.
    #[inline(always)]
    pub fn block(&mut self, [top, left]: [usize; 2], [height, width]: [usize; 2]) -> (*mut T, usize) {
        assert!(top + height <= self.rows.len() && left + width <= self.columns.len());
        (self.corner.wrapping_add(top * self.stride + left), self.stride)
    }

    /// Its part of each row.
    pub fn lines(&mut self) -> impl Iterator<Item = &mut [T]> {
        let (corner, stride, len) = (self.corner, self.stride, self.columns.len());
        // SAFETY: each line covers only this tile's columns of one row, so it overlaps no other line and no other tile.
        // The lines borrow `self` mutably, so `multiply` cannot write while one lives.
        (0..self.rows.len()).map(move |row| unsafe { std::slice::from_raw_parts_mut(corner.add(row * stride), len) })
    }
}

impl<T: Real> Tile<'_, T> {
    /// Sets the tile to `scale` times the product, or with `adds` adds that.
    pub fn multiply(&mut self, left: Matrix<'_, T>, right: Matrix<'_, T>, scale: T, adds: bool) {
        let ([rows, depth], columns) = (left.shape, right.shape[1]);
        assert!((rows, columns, depth) == (self.rows.len(), self.columns.len(), right.shape[0]));
        // SAFETY: the three matrices are in bounds by construction, and their shapes agree. `gemm` writes only this
        // tile's elements, through a raw pointer, so no reference spans the tiles of other threads. The operands cannot
        // overlap the tile, which comes from a `&mut` slice.
        unsafe {
            gemm::gemm(
                rows,
                columns,
                depth,
                self.corner,
                1,
                self.stride as isize,
                adds,
                left.elements.as_ptr().wrapping_offset(left.start),
                left.strides[1],
                left.strides[0],
                right.elements.as_ptr().wrapping_offset(right.start),
                right.strides[1],
                right.strides[0],
                T::one(),
                scale,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    }
}
