"""The private names in `torch.nn.modules` that model files import. The layers are in `fatwood.nn`."""

from fatwood.nn._module import Module as Module
from fatwood.nn.modules import batchnorm as batchnorm
from fatwood.nn.modules import conv as conv
from fatwood.nn.modules import instancenorm as instancenorm
from fatwood.nn.modules import module as module
from fatwood.nn.modules import utils as utils
