"""Carrying weights over to a net with more inputs or outputs."""

import numpy as np

from tidemill import nn
from tidemill.models.growth import grow, keeps_outputs


class Members(nn.Module):
    def __init__(self, inputs, outputs, **declared):
        self.weight = nn.Parameter(nn.generator().normal(size=(3, inputs, outputs)), **declared)

    def forward(self, x):
        return (x @ self.weight).mean(0)


def traced(inputs, outputs, **declared):
    module = Members(inputs, outputs, **declared)
    network = nn.trace(module, (inputs,))
    return network, network.pack(module.state_dict())


def test_a_parameter_grows_along_the_axes_that_it_declares():
    old, new = traced(2, 2, input_axes=[1]), traced(4, 3, input_axes=[1])
    grown = grow(*old, *new)
    weight, fresh = (new[0].unpack(each)["weight"] for each in (grown, new[1]))
    assert not weight[:, 2:, :2].any()
    np.testing.assert_array_equal(weight[:, :, 2], fresh[:, :, 2])
    assert keeps_outputs(new[0], grown, *old)


def test_a_parameter_may_declare_that_it_does_not_decay():
    assert (traced(2, 2)[0].decayed, traced(2, 2, decays=False)[0].decayed) == (12, 0)
