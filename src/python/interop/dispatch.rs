//! Sends our functions to torch while a forward pass of `fatwood.torch.wrap` runs on the thread.
//!
//! A function would otherwise borrow a torch tensor through DLPack, and lose its gradient. The choice is made inside
//! the function object, so it does not matter how or when the caller got hold of that.

use std::cell::RefCell;
use std::ffi::{CString, c_int, c_void};
use std::{mem, ptr, slice};

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCFunction, PyDict, PyTuple, PyType};
use pyo3::{ffi, intern};

use crate::python::errors::type_error;
use crate::python::tensor::PyTensor;

thread_local! {
    /// The scope of the wrapped forward pass. It is called as `scope(function, args, kwargs)` in a function's place.
    static SCOPE: RefCell<Option<Py<PyAny>>> = const { RefCell::new(None) };
}

/// Whether a wrapped forward pass is running on this thread.
pub(crate) fn is_active() -> bool {
    SCOPE.try_with(|scope| scope.borrow().is_some()).unwrap_or(false)
}

/// The scope of the wrapped forward pass that is running on this thread, if there is one.
#[pyfunction]
pub(crate) fn torch_scope(py: Python<'_>) -> Option<Py<PyAny>> {
    SCOPE.try_with(|scope| scope.borrow().as_ref().map(|scope| scope.clone_ref(py))).ok().flatten()
}

/// Makes `scope` that of this thread, and returns the previous one.
#[pyfunction]
pub(crate) fn swap_torch_scope(scope: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
    SCOPE.try_with(|current| current.replace(scope)).ok().flatten()
}

static GRADIENT_GUARD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Has `guard(tensor)` called before we borrow the memory of a torch tensor that requires grad. The first guard stays.
#[pyfunction]
pub(crate) fn set_gradient_guard(py: Python<'_>, guard: Py<PyAny>) {
    GRADIENT_GUARD.get_or_init(py, || guard);
}

/// Lets the guard, if there is one, object to leaving the gradient of torch's `tensor` behind.
pub(super) fn guard_gradient(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = tensor.py();
    if let Some(guard) = GRADIENT_GUARD.get(py)
        && let Some(flag) = tensor.getattr_opt(intern!(py, "requires_grad"))?
        && flag.is_truthy()?
    {
        guard.call1(py, (tensor,))?;
    }
    Ok(())
}

/// A class attribute that acts as the descriptor `inside` during a wrapped forward pass, and otherwise as `outside`.
///
/// Where that is None, the attribute does not exist.
#[pyclass(frozen, module = "fatwood._native")]
pub(crate) struct Switch {
    outside: Option<Py<PyAny>>,
    inside: Py<PyAny>,
}

#[pymethods]
impl Switch {
    #[new]
    fn new(outside: Option<Py<PyAny>>, inside: Py<PyAny>) -> Self {
        Self { outside, inside }
    }

    fn __get__(&self, instance: &Bound<'_, PyAny>, owner: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let Some(chosen) = (if is_active() { Some(&self.inside) } else { self.outside.as_ref() }) else {
            return Err(PyAttributeError::new_err("this attribute exists only during a wrapped forward pass"));
        };
        let py = instance.py();
        let or_null = |object: &Bound<'_, PyAny>| if object.is_none() { ptr::null_mut() } else { object.as_ptr() };
        if instance.is_none() && owner.is_none() {
            return Err(type_error("__get__ needs an instance or a class".into()));
        }
        // Calling `__get__` by name would cost as much as a small operation.
        // SAFETY: the slot is null or a `descrgetfunc`, which takes null for one of its last two arguments.
        unsafe {
            let slot = ffi::PyType_GetSlot(ffi::Py_TYPE(chosen.as_ptr()), ffi::Py_tp_descr_get);
            let Some(get) = mem::transmute::<*mut c_void, Option<ffi::descrgetfunc>>(slot) else {
                return Ok(chosen.clone_ref(py));
            };
            Bound::from_owned_ptr_or_err(py, get(chosen.as_ptr(), or_null(instance), or_null(owner))).map(Bound::unbind)
        }
    }
}

/// Gives one of our tensor classes a metaclass, which can then answer `isinstance`. PyO3 cannot declare one.
#[pyfunction]
pub(crate) fn set_metaclass(cls: &Bound<'_, PyType>, metaclass: Bound<'_, PyType>) -> PyResult<()> {
    let plain = cls.py().get_type::<PyType>();
    let size = |class: &Bound<'_, PyType>| class.getattr("__basicsize__")?.extract::<usize>();
    let fits = metaclass.is_subclass(&plain)? && size(&metaclass)? == size(&plain)?;
    if !(fits && cls.is_subclass_of::<PyTensor>()? && cls.get_type().is(&plain)) {
        return Err(type_error("expected a tensor class without a metaclass, and a plain subclass of type".into()));
    }
    // SAFETY: the GIL is held, and instances of both metaclasses have one layout. The class takes over our reference
    // to the new one, and held none to `type`, which is static.
    unsafe { (*cls.as_ptr()).ob_type = metaclass.into_ptr().cast() };
    Ok(())
}

/// Routes every function of `module`.
pub(crate) fn route_all(module: &Bound<'_, PyModule>) -> PyResult<()> {
    route_chosen(module, |_, _| true)
}

/// Routes the functions of `module` that make a tensor: those with an optional dtype and device, and `from_dlpack`.
pub(crate) fn route_factories(module: &Bound<'_, PyModule>) -> PyResult<()> {
    route_chosen(module, |name, signature| {
        let is_factory = signature.contains("dtype=") && signature.contains("device=");
        is_factory && !name.starts_with('_') || name == "from_dlpack"
    })
}

/// Replaces each function for which `choose(name, signature)` holds with one that looks the same and calls [`route`].
fn route_chosen(module: &Bound<'_, PyModule>, choose: fn(&str, &str) -> bool) -> PyResult<()> {
    let py = module.py();
    for (key, value) in module.dict().copy()? {
        let Ok(function) = value.cast_into::<PyCFunction>() else { continue };
        let text = |attribute| function.getattr(attribute)?.extract::<Option<String>>().map(Option::unwrap_or_default);
        let (name, signature) = (text(intern!(py, "__name__"))?, text(intern!(py, "__text_signature__"))?);
        if choose(&name, &signature) {
            let doc = text(intern!(py, "__doc__"))?;
            let doc = if signature.is_empty() { doc } else { format!("{name}{signature}\n--\n\n{doc}") };
            module.dict().set_item(key, routed(function, CString::new(name)?, CString::new(doc)?)?)?;
        }
    }
    Ok(())
}

/// The function behind a routed one.
struct Target {
    /// Never released, since an extension is never unloaded.
    function: *mut ffi::PyObject,
    /// Its entry point and the `self` of that, if it takes arguments in the form that [`route`] gets them.
    direct: Option<(ffi::PyCFunctionFastWithKeywords, *mut ffi::PyObject)>,
}

const CONVENTION: c_int = ffi::METH_FASTCALL | ffi::METH_KEYWORDS;

/// Defines the `self` of a routed function, whose state is its [`Target`]. Python names, prints and pickles a built-in
/// as a plain function only if its `self` is a module.
static mut HOLDER: ffi::PyModuleDef = ffi::PyModuleDef {
    m_base: ffi::PyModuleDef_HEAD_INIT,
    m_name: c"fatwood._native.routed".as_ptr(),
    m_doc: ptr::null(),
    m_size: size_of::<Target>() as ffi::Py_ssize_t,
    m_methods: ptr::null_mut(),
    m_slots: ptr::null_mut(),
    m_traverse: None,
    m_clear: None,
    m_free: None,
};

fn routed<'py>(function: Bound<'py, PyCFunction>, name: CString, doc: CString) -> PyResult<Bound<'py, PyAny>> {
    let py = function.py();
    let module_name = function.getattr(intern!(py, "__module__"))?;
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: name.into_raw(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: route },
        ml_flags: CONVENTION,
        ml_doc: doc.into_raw(),
    }));
    let function = function.into_ptr();
    // SAFETY: the GIL is held, which guards `HOLDER`. A module made from that has room for a `Target`. A built-in's
    // flags state the real type of its entry point. `definition` and its strings are never freed.
    unsafe {
        let is_direct = ffi::PyCFunction_GetFlags(function) & !ffi::METH_STATIC == CONVENTION;
        let direct = ffi::PyCFunction_GetFunction(function).filter(|_| is_direct).map(|entry| {
            let entry = mem::transmute::<ffi::PyCFunction, ffi::PyCFunctionFastWithKeywords>(entry);
            (entry, ffi::PyCFunction_GetSelf(function))
        });
        let holder = Bound::from_owned_ptr_or_err(py, ffi::PyModule_Create(&raw mut HOLDER))?;
        ffi::PyModule_GetState(holder.as_ptr()).cast::<Target>().write(Target { function, direct });
        Bound::from_owned_ptr_or_err(py, ffi::PyCFunction_NewEx(definition, holder.as_ptr(), module_name.as_ptr()))
    }
}

/// The entry point of every routed function.
unsafe extern "C" fn route(
    holder: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: Python passes the module that `routed` filled in.
    let target = unsafe { &*ffi::PyModule_GetState(holder).cast::<Target>() };
    if let Some((entry, own)) = target.direct.filter(|_| !is_active()) {
        // SAFETY: the target takes its arguments in this same form.
        return unsafe { entry(own, arguments, positional, keywords) };
    }
    let call = |py: Python<'_>| {
        // SAFETY: `keywords` is null or a tuple of names. `arguments` holds the positional values and then one for each
        // name, all alive during the call, and may be null only if there are none.
        let (function, names, values) = unsafe {
            let names = Bound::from_borrowed_ptr_or_opt(py, keywords);
            let names = names.map_or_else(|| PyTuple::empty(py), |names| names.cast_into_unchecked());
            let count = positional as usize + names.len();
            let values = if count == 0 { &[] } else { slice::from_raw_parts(arguments, count) };
            let values: Vec<_> = values.iter().map(|&value| Bound::from_borrowed_ptr(py, value)).collect();
            (Bound::from_borrowed_ptr(py, target.function), names, values)
        };
        let (args, named) = values.split_at(positional as usize);
        let (args, kwargs) = (PyTuple::new(py, args)?, PyDict::new(py));
        names.iter().zip(named).try_for_each(|(name, value)| kwargs.set_item(name, value))?;
        match torch_scope(py) {
            Some(scope) => scope.call1(py, (function, args, kwargs)),
            None => function.call(args, Some(&kwargs)).map(Bound::unbind),
        }
    };
    // SAFETY: Python calls with the GIL held. Unlike `Python::attach`, this does not panic while it shuts down.
    unsafe {
        Python::attach_unchecked(|py| {
            call(py).map(Py::into_ptr).unwrap_or_else(|error| {
                error.restore(py);
                ptr::null_mut()
            })
        })
    }
}
