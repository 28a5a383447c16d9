//! `lstm`, `gru`, `rnn_tanh`, `rnn_relu`, and their cells.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::Tensor;
use crate::error::Result;
use crate::ops::internal::{self as ops, Cell, CellWeights, Sequences, Stack};
use crate::python::ops::arguments::{Parts, count};
use crate::python::ops::functions;
use crate::tensor::Array;

/// The argument `hx`: one tensor, or for an LSTM two.
trait States {
    /// What a cell returns.
    type Next;

    fn as_slice(&self) -> &[Tensor];
    fn next(states: Vec<Array>) -> Self::Next;
}

impl States for Tensor {
    type Next = Array;

    fn as_slice(&self) -> &[Tensor] {
        std::slice::from_ref(self)
    }

    fn next(mut states: Vec<Array>) -> Array {
        states.remove(0)
    }
}

impl States for Vec<Tensor> {
    type Next = Parts;

    fn as_slice(&self) -> &[Tensor] {
        self
    }

    fn next(states: Vec<Array>) -> Parts {
        Parts(states.into_iter().map(Tensor::from).collect())
    }
}

/// Whether a call uses the signature for packed sequences, which lacks the last argument, `batch_first`, and has
/// `params` fourth.
fn is_packed(args: &Bound<'_, PyTuple>, kwargs: Option<&Bound<'_, PyDict>>) -> PyResult<bool> {
    let is_list = |fourth: Bound<'_, PyAny>| fourth.is_instance_of::<PyList>() || fourth.is_instance_of::<PyTuple>();
    match kwargs.filter(|kwargs| !kwargs.is_empty()) {
        Some(kwargs) => Ok(!kwargs.contains("batch_first")?),
        None => Ok(args.get_item(3).is_ok_and(is_list)),
    }
}

fn run_stack(input: &Tensor, sequences: &Sequences<'_>, hx: &impl States, stack: &Stack<'_>) -> Result<Parts> {
    ops::recurrent(input, sequences, hx.as_slice(), stack).map(<Vec<Tensor>>::next)
}

macro_rules! recurrent {
    ($($(#[doc = $doc:tt])+ $name:ident, $cell_name:ident: $cell:expr, $States:ty;)*) => {
        /// The signatures for sequences of one length.
        mod padded {
            use pyo3::prelude::*;

            use super::{Cell, Parts, Sequences, Stack, Tensor, count, functions, run_stack};

            functions! {
                register;
                $(fn $name(
                    input: Tensor, hx: $States, params: Vec<Tensor>, has_biases: bool, num_layers: isize, dropout: f64,
                    train: bool, bidirectional: bool, batch_first: bool
                ) [hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first] -> Parts {
                    let (layers, dropout) = (count("num_layers", num_layers)?, if train { dropout } else { 0.0 });
                    let stack = Stack { cell: $cell, params: &params, has_biases, layers, bidirectional, dropout };
                    run_stack(&input, &Sequences::Padded { batch_first }, &hx, &stack)
                })*
            }
        }

        /// The signatures for packed sequences.
        mod packed {
            use pyo3::prelude::*;

            use super::{Cell, Parts, Sequences, Stack, Tensor, count, functions, run_stack};

            functions! {
                register;
                $(fn $name(
                    data: Tensor, batch_sizes: Tensor, hx: $States, params: Vec<Tensor>, has_biases: bool,
                    num_layers: isize, dropout: f64, train: bool, bidirectional: bool
                ) [batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional] -> Parts {
                    let (layers, dropout) = (count("num_layers", num_layers)?, if train { dropout } else { 0.0 });
                    let stack = Stack { cell: $cell, params: &params, has_biases, layers, bidirectional, dropout };
                    run_stack(&data, &Sequences::Packed { batch_sizes: &batch_sizes }, &hx, &stack)
                })*
            }
        }

        $(
            $(#[doc = $doc])+
            ///
            /// It takes `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, or
            /// for packed sequences `(data, batch_sizes, hx, params, ..., bidirectional)`.
            #[pyfunction]
            #[pyo3(signature = (*args, **kwargs))]
            fn $name<'py>(args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> PyResult<Bound<'py, PyAny>> {
                overloads(args.py(), is_packed(args, kwargs)?)?.call_method(stringify!($name), args, kwargs)
            }
        )*

        functions! {
            register_cells;
            $(
                /// The next state after one step on `[batch, features]`.
                fn $cell_name(
                    input: Tensor, hx: $States, w_ih: Tensor, w_hh: Tensor, b_ih: Option<Tensor>, b_hh: Option<Tensor>
                ) [hx, w_ih, w_hh, b_ih=None, b_hh=None] -> <$States as States>::Next {
                    let (bias_ih, bias_hh) = (b_ih.as_ref(), b_hh.as_ref());
                    let weights = CellWeights { weight_ih: &w_ih, weight_hh: &w_hh, bias_ih, bias_hh, weight_hr: None };
                    ops::recurrent_cell($cell, &input, States::as_slice(&hx), weights).map(<$States>::next)
                }
            )*
        }

        pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_function(wrap_pyfunction!($name, module)?)?;)*
            register_cells(module)
        }
    };
}

recurrent! {
    /// Runs LSTM layers over whole sequences, and returns `(output, h_n, c_n)`.
    lstm, lstm_cell: Cell::Lstm, Vec<Tensor>;
    /// Runs GRU layers over whole sequences, and returns `(output, h_n)`.
    gru, gru_cell: Cell::Gru, Tensor;
    /// Runs plain recurrent layers with `tanh` over whole sequences, and returns `(output, h_n)`.
    rnn_tanh, rnn_tanh_cell: Cell::Tanh, Tensor;
    /// Runs plain recurrent layers with `relu` over whole sequences, and returns `(output, h_n)`.
    rnn_relu, rnn_relu_cell: Cell::Relu, Tensor;
}

/// A private module of the functions with one of the two signatures, since PyO3 has no overloading.
fn overloads(py: Python<'_>, is_packed: bool) -> PyResult<&Bound<'_, PyModule>> {
    static MODULES: [PyOnceLock<Py<PyModule>>; 2] = [PyOnceLock::new(), PyOnceLock::new()];
    let module = MODULES[usize::from(is_packed)].get_or_try_init(py, || {
        let module = PyModule::new(py, "fatwood._native.ops")?;
        if is_packed { packed::register(&module) } else { padded::register(&module) }.map(|()| module.unbind())
    });
    Ok(module?.bind(py))
}
