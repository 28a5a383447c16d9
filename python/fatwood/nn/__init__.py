"""Modules and their containers, with PyTorch's names."""

from fatwood._native import Buffer, Parameter
from fatwood.nn._dicts import ModuleDict, ParameterDict
from fatwood.nn._lists import ModuleList, ParameterList, Sequential
from fatwood.nn._module import Module

__all__ = ["Buffer", "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict", "ParameterList", "Sequential"]
