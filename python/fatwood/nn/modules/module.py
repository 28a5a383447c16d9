"""`Module`, where torch defines it."""

from fatwood.nn._module import Module as Module
