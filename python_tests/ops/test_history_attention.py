import pytest
import torch

from mmrec_fast.ops.history_attention import history_attention
from python_tests import twins
from python_tests.helpers import assert_same_function


@pytest.mark.parametrize(
    ("length", "heads", "depth", "dtype", "dropout"),
    [(1, 1, 1, torch.float64, 0), (7, 3, 5, torch.float32, 0.3), (35, 2, 4, torch.float64, 0.5)],
)
def test_against_the_twin(device, length, heads, depth, dtype, dropout):
    history = torch.randint(-1, 3, (4, length))
    history[0], history[1] = -1, 0
    kept = torch.dropout(torch.ones(4, heads, length, length), dropout, True) if dropout else None
    assert_same_function(
        lambda x: history_attention(
            x, history.to(device), heads, kept.to(device) if dropout else None
        ),
        lambda x: twins.history_attention(x, history, heads, kept),
        [torch.randn(4, length, 3 * heads * depth, dtype=dtype)],
        device,
    )
