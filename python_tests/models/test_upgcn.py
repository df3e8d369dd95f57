import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import UPGCN, UPGCNSettings


def gradient_sizes(shop, **changes):
    model = UPGCN(
        TrainingView.of(shop), UPGCNSettings(**changes).for_data(shop), torch.device("cpu")
    ).double()
    model.loss(model.examples(shop), torch.tensor(0)).backward()
    return {name: float(p.grad.abs().max()) for name, p in model.named_parameters()}


@pytest.mark.parametrize("modalities", ["all", "image"])
def test_every_parameter_gets_a_gradient(shop, modalities):
    assert min(gradient_sizes(shop, modalities=modalities).values()) > 1e-9


def test_the_printed_user_attention_gets_none(shop):
    sizes = gradient_sizes(shop, user_enhancement="literal")
    assert max(size for name, size in sizes.items() if "user_attention" in name) < 1e-15


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"widht": 3}, "Did you mean width"),
        ({"width": "3.5"}, "width must be a whole number of at least 1, got '3.5'"),
        ({"width": True}, "whole number"),
        ({"fusion_weight": 2}, "from 0 to 1"),
        ({"learning_rate": "nan"}, "must be a number"),
        ({"fusion": "maybe"}, "true or false"),
        ({"user_enhancement": "x"}, "one of modal, literal, none"),
        ({"preset": "best"}, "default or paper"),
        ({"modalities": "smell"}, r"\(image, text\), got 'smell'"),
    ],
)
def test_bad_settings(shop, given, message):
    with pytest.raises(ValueError, match=message):
        mf.fit("upgcn", shop, **given)


def test_settings_change_a_preset():
    settings = UPGCNSettings.build({"preset": "paper", "batch_size": "64", "fusion": "No"})
    assert (settings.batch_size, settings.fusion, settings.table_decay) == (64, False, 0)
