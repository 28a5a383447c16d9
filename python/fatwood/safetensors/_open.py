"""`safe_open`, and the slices that it gives."""

from __future__ import annotations

import os

from fatwood import _native
from fatwood._errors import Error
from fatwood.safetensors._errors import SafetensorError, translated
from fatwood.safetensors._frameworks import framework_named, target_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, Self

    from fatwood._typing import Path
    from fatwood.safetensors._frameworks import Target


class safe_open:
    """Opens a safetensors file, and gives its tensors to a `framework`: "pt", "np", "flax", "tf", "mlx" or "paddle".

    With the "mmap" `backend`, torch's tensors on the CPU are unchecked views of a private mapping. All others are
    checked copies, and the "pread" backend maps nothing.
    """

    __module__ = "fatwood.safetensors"

    def __init__(
        self, filename: Path, framework: str, device: str | int | None = "cpu", *, backend: str = "mmap"
    ) -> None:
        if backend not in ("mmap", "pread"):
            raise SafetensorError(f'backend {backend!r} is invalid; use "mmap" or "pread"')
        framework, maps = framework_named(framework), backend == "mmap"
        self._target = target = target_for(framework, device)
        self._indexes_as_torch = maps and framework == "pytorch"
        try:
            file = _native.SafetensorsFile.open(filename, maps, target.shares, target.gpu)
        except FileNotFoundError:
            raise FileNotFoundError(f"No such file or directory: {os.fsdecode(filename)}") from None
        except Error as error:
            raise translated(error, "Error while deserializing header: ") from error
        self._file: _native.SafetensorsFile | None = file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _exc_type: object, _exc_value: object, _traceback: object) -> None:
        """Closes the file. Tensors and slices that came from it stay valid."""
        self._file = None

    def keys(self) -> list[str]:
        """The names of the tensors, sorted."""
        return self._open_file().keys()

    def offset_keys(self) -> list[str]:
        """The names of the tensors, in the order of their data."""
        return self._open_file().offset_keys()

    def metadata(self) -> dict[str, str] | None:
        """The metadata that the file was saved with, or None."""
        return self._open_file().metadata()

    def get_tensor(self, name: str) -> Any:
        """The tensor called `name`. On a GPU, it reads ahead for a loop over the names."""
        try:
            return self._target.one(self._open_file().tensor, name)
        except Error as error:
            raise translated(error) from error

    def get_tensors(self) -> dict[str, Any]:
        """All tensors by name, in the order of their data."""
        try:
            return self._target.all(self._open_file())
        except Error as error:
            raise translated(error) from error

    def get_slice(self, name: str) -> PySafeSlice:
        """A handle to the tensor called `name`, which reads only the part that it is indexed for."""
        try:
            return PySafeSlice(self._open_file(), name, self._target, self._indexes_as_torch)
        except Error as error:
            raise translated(error) from error

    def _get_checked_tensors(self) -> dict[str, Any]:
        """`get_tensors` for a caller that is going to read them all, so that views are checked too."""
        if not self._target.shares:
            return self.get_tensors()
        try:
            tensors = self._open_file().tensors(checks_views=True)
            return {name: self._target.convert(tensor) for name, tensor in tensors.items()}
        except Error as error:
            raise translated(error) from error

    def _open_file(self) -> _native.SafetensorsFile:
        file = self._file
        if file is None:
            raise SafetensorError("File is closed")
        return file


class _safe_open_handle(safe_open):
    """`safe_open` of the file that the file object `f` is named for."""

    __module__ = "fatwood.safetensors"

    def __init__(self, f: IO[Any], framework: str, device: str | int | None = "cpu", *, backend: str = "mmap") -> None:
        super().__init__(f.name, framework, device, backend=backend)


class PySafeSlice:
    """A tensor that is still in its file. Indexing it gives the framework's tensor of that part."""

    __slots__ = ("_file", "_indexes_as_torch", "_name", "_target")

    def __init__(self, file: _native.SafetensorsFile, name: str, target: Target, indexes_as_torch: bool) -> None:
        file.require(name)
        self._file, self._name, self._target, self._indexes_as_torch = file, name, target, indexes_as_torch

    def get_dtype(self) -> str:
        """The dtype as the file spells it, such as "F32"."""
        return self._file.describe(self._name)[0]

    def get_shape(self) -> list[int]:
        """The extent of each dimension."""
        return self._file.describe(self._name)[1]

    def __getitem__(self, key: Any) -> Any:
        try:
            if not self._indexes_as_torch:
                return self._target.one(self._file.slice, self._name, key)
            part = self._target.one(self._file.slice_for_torch, self._name, key)
            return self._target.one(self._file.tensor, self._name)[key] if part is None else part
        except Error as error:
            raise translated(error) from error
