import torch

import mmrec_fast as mf
from python_tests.helpers import assert_matches, random_graph


def test_the_encoder_is_torchs_self_attention_and_a_mean(real_device):
    encoder = mf.nn.TwoViewEncoder(8, heads=2, dropout=0.5).double().eval()
    (likes, liked), (dislikes, disliked) = (random_graph(12, 40, n, real_device) for n in (200, 15))
    items = torch.randn(40, 10).double()

    def view(number, history):
        if not history.any():
            return torch.zeros(8)
        attention = torch.nn.MultiheadAttention(8, 2, bias=False)
        attention.in_proj_weight = encoder.views[number].project.weight
        attention.out_proj.weight = encoder.views[number].out.weight
        return attention(*[items[history > 0, :8]] * 3)[0].mean(0)

    vectors = torch.stack(
        [view(0, a) - view(1, b) for a, b in zip(liked, disliked, strict=True)]
    ).detach()
    odds = ((liked > 0).sum(1) + 1).double() / ((disliked > 0).sum(1) + 1)
    got = encoder.to(real_device)(likes, dislikes, items.to(real_device))
    assert_matches(got[:, :8], vectors)
    assert_matches(got[:, 8:], torch.stack([odds**0, odds.log()], 1), torch.float32)


def test_attention_dropout_keeps_the_mean():
    encoder = mf.nn.TwoViewEncoder(4, heads=1, dropout=0.3, dislikes=False)
    arguments = (
        torch.randn(5, 6),
        [torch.arange(5).expand(20_000, 5)],
        torch.ones(20_000),
        torch.ones(20_000),
    )
    noisy, exact = encoder.encode_samples(*arguments), encoder.eval().encode_samples(*arguments)
    assert noisy[:, :4].std(0).min() > 0.005
    torch.testing.assert_close(noisy.mean(0), exact[0], rtol=0, atol=0.003)
