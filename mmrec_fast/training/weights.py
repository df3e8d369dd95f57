"""A model's parameters and saved buffers, each under one name, though it may be tied to others."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import Model


def _first_names(model: Model) -> dict[str, str]:
    """For each name in the state dict, the first name of the same tensor."""
    first: dict[int, str] = {}
    state = model.state_dict(keep_vars=True)
    return {name: first.setdefault(id(x), name) for name, x in state.items()}


def state_of(model: Model) -> dict[str, Tensor]:
    """The state dict without any tensor's later names. It shares the model's memory."""
    state = model.state_dict()
    return {name: state[name] for name in _first_names(model).values()}


def load_state(model: Model, state: Mapping[str, Tensor]) -> None:
    """The reverse of `state_of`."""
    tied = {name: state[first] for name, first in _first_names(model).items() if first in state}
    model.load_state_dict({**state, **tied})


def require_dense(model: Model) -> None:
    for name, x in model.state_dict().items():
        if x.layout != torch.strided:
            raise ValueError(
                f"{name} is a sparse tensor, which cannot be saved. Register it with "
                "persistent=False, or keep it as a Graph in an mf.nn.GraphModule."
            )


def copy_shared_features(model: Model, view: TrainingView) -> None:
    """`nn.Embedding.from_pretrained(features)` shares the dataset's memory. Training would then write
    into it what it learns from the test rows, for every later model to read."""
    features = {m.features.untyped_storage().data_ptr() for m in view.modalities.values()}
    for x in model.state_dict(keep_vars=True).values():
        if x.untyped_storage().data_ptr() in features:
            x.data = x.data.clone()
