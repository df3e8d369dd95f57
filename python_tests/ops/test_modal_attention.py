import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.ops.modal_attention import modal_attention
from python_tests import twins
from python_tests.helpers import assert_same_function


@pytest.mark.parametrize(("count", "width", "rows"), [(2, 64, 40), (3, 21, 300), (2, 5, 0)])
@pytest.mark.parametrize("values", ["the guides", "others", "gated"])
def test_modal_attention(device, count, width, rows, values, monkeypatch):
    monkeypatch.setattr("mmrec_fast.ops.modal_attention._ROWS_AT_ONCE", 270)

    def split(tables):
        return tables[:count], tables[-count:]

    def ours(w, b, q, *tables):
        return modal_attention(*split(tables), w, b, q, gated=values == "gated")

    def twin(w, b, q, *tables):
        guides, given = split(tables)
        given = [*map(torch.sigmoid, given)] if values == "gated" else given
        return twins.modal_attention(guides, given, w, b, q)

    tables = [torch.randn(rows, width) for _ in range(count * (1 if values == "the guides" else 2))]
    weights = [
        torch.randn(count, *shape) / width**0.5 for shape in ((width, width), (width,), (width,))
    ]
    assert_same_function(ours, twin, weights + tables, device)


def test_the_attention_layer_takes_batches_halves_and_autocast(real_device):
    layer = mf.nn.ModalAttention(2, 6).to(real_device)
    guides, values = ([torch.randn(3, 5, w, device=real_device) for _ in range(2)] for w in (6, 4))
    logits = [q(k(g).tanh()) for q, k, g in zip(layer.queries, layer.keys, guides, strict=True)]
    expected = (torch.stack(logits).softmax(0) * torch.stack(values)).sum(0)
    torch.testing.assert_close(layer(guides, values), expected)
    with torch.autocast(real_device.type, torch.bfloat16):
        mixed = layer([g.bfloat16() for g in guides], values)
    halves = layer.half()([g.half() for g in guides], [v.half() for v in values])
    torch.testing.assert_close([mixed, halves.float()], [expected] * 2, atol=0.02, rtol=0.02)
