"""The public API as lines of text: `python -m support.api MODULE...` prints them."""

import argparse
import importlib
import inspect
import re
import sys
import types
import typing


def _signature(function):
    """Of a class, that of the nearest constructor. Early releases of Python 3.11 prefer any inherited `__new__`."""
    for base in function.__mro__ if inspect.isclass(function) else ():
        if "__new__" in vars(base):
            break
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            return inspect.signature(types.MethodType(constructor, function))
    return inspect.signature(function)


def _parameters(name, function):
    """A line for each parameter, so that adding one removes no line."""
    try:
        parameters = _signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    for position, parameter in enumerate(one for one in parameters if one.name != "self"):
        if parameter.kind == parameter.VAR_KEYWORD and "Unpack[" in str(parameter.annotation):
            options = getattr(importlib.import_module("fatwood._typing"), parameter.annotation[len("Unpack[") : -1])
            yield from (f"{name}({option}=)" for option in typing.get_type_hints(options))
            continue
        place = "" if parameter.kind == parameter.KEYWORD_ONLY else f"{position}: "
        yield f"{name}({place}{parameter.replace(annotation=parameter.empty)})"


def _is_operator(thing, member):
    if member not in OPERATORS or getattr(thing, member) is None:
        return False
    # Comparisons share one slot in a native class, so Python lists them all, even unsupported ones.
    if inspect.ismethoddescriptor(getattr(thing, member)) and member in ("__lt__", "__le__", "__gt__", "__ge__"):
        return thing.__name__ == "Tensor"
    return (thing.__name__, member) != ("Tensor", "__delitem__")


def _members(name, thing):
    yield name
    if not inspect.isclass(thing):
        yield from _parameters(name, thing) if inspect.isroutine(thing) else ()
        return
    bases = [base for base in thing.__mro__[1:-1] if base.__module__ == "builtins" or base.__name__ in EXPORTED]
    yield from (
        f"{name} is a {base.__name__}"
        for base in bases
        if issubclass(thing, BaseException) or base.__module__ != "builtins"
    )
    yield from _parameters(name, thing)
    own = (base for base in thing.__mro__ if base.__module__.startswith("fatwood") and base not in bases)
    for member in {member for base in own for member in vars(base)}:
        if not member.startswith("_") or _is_operator(thing, member):
            yield f"{name}.{member}"
            yield from (
                _parameters(f"{name}.{member}", getattr(thing, member))
                if member[0] != "_" and inspect.isroutine(getattr(thing, member))
                else ()
            )


EXPORTED = {"Tensor", "Module", "Store", "Adapter", "Error", "FormatError"}
_PROTOCOLS = "getitem setitem delitem contains iter len call enter exit dlpack dlpack_device array bool int float index"
_UNARY_AND_COMPARING = "neg pos abs invert eq ne lt le gt ge"
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
OPERATORS = {f"__{name}__" for name in f"{_PROTOCOLS} {_UNARY_AND_COMPARING}".split()} | {
    f"__{form}{name}__" for name in _BINARY.split() for form in ("", "r", "i")
}


def _flags():
    from fatwood._cli import COMMANDS

    for name, command in COMMANDS.items():
        command.add_arguments(parser := argparse.ArgumentParser())
        yield from (f"$ fatwood {name} {(action.option_strings or [action.dest])[-1]}" for action in parser._actions)


def lines(*modules):
    found = set(_flags()) if "fatwood" in modules else set()
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            found.update(_members(f"{module.__name__}.{name}", getattr(module, name)))
    return sorted(found)


def check(path, *modules):
    # The position of `**options` means nothing to a caller.
    pinned, found = (
        {re.sub(r"\(\d+: \*\*", "(**", line) for line in some}
        for some in (path.read_text().splitlines(), lines(*modules))
    )
    # An argument that gains a default breaks no program.
    kept = found | {line.split("=")[0] + ")" for line in found if ": " in line and "=" in line}
    assert sorted(pinned - kept) == [], "programs that use these would break"
    assert sorted(found - pinned) == [], f"each name is a promise; to make it, add it to {path.name}"


if __name__ == "__main__":
    print(*lines(*sys.argv[1:]), sep="\n")
