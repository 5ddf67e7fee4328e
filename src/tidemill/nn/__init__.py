"""Layers, initialisers and losses, with PyTorch's names and axis order."""

from tidemill.graph.randomness import generator, manual_seed, seeded
from tidemill.nn import functional, init
from tidemill.nn.activations import (
    ELU,
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from tidemill.nn.containers import ModuleList, Sequential
from tidemill.nn.files import load, save
from tidemill.nn.layers import AvgPool2d, Conv2d, Dropout, Flatten, Identity, LayerNorm, Linear, MaxPool2d
from tidemill.nn.losses import cross_entropy, mse_loss
from tidemill.nn.module import Module, Parameter
from tidemill.nn.tracing import trace

__all__ = [
    "ELU",
    "GELU",
    "AvgPool2d",
    "Conv2d",
    "Dropout",
    "Flatten",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool2d",
    "Module",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "cross_entropy",
    "functional",
    "generator",
    "init",
    "load",
    "manual_seed",
    "mse_loss",
    "save",
    "seeded",
    "trace",
]
