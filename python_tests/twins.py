"""Each op in plain, dense PyTorch: its specification. Give these float64."""

import torch
import torch.nn.functional as F


def adjacency(rows, cols, shape, norm, values=None):
    dense = torch.zeros(shape, dtype=torch.float64)
    if values is None:
        dense[rows, cols] = 1
    else:
        dense = dense.index_put((rows, cols), values.double(), accumulate=True)
    row_sums, column_sums = (
        torch.where(sums == 0, 1, sums) for sums in (dense.sum(1, True), dense.sum(0, True))
    )
    return {None: dense, "row": dense / row_sums, "sym": dense / (row_sums * column_sums).sqrt()}[
        norm
    ]


def propagate(a, x, weights):
    total = 0
    for weight in weights:
        total, x = total + weight * x, a @ x
    return total


def propagate_bipartite(a, users, items, weights):
    user_total = item_total = 0
    for weight in weights:
        user_total, item_total = user_total + weight * users, item_total + weight * items
        users, items = a @ items, a.T @ users
    return user_total, item_total


def products(a, b):
    """a @ b.T, summed alike for every pair, so that identical rows tie exactly."""
    return torch.cat([(part[:, None] * b).sum(2) for part in a.split(16)])


def best_first(scores, k):
    scores, indices = F.pad(scores, (0, k), value=-torch.inf).sort(descending=True, stable=True)
    return scores[:, :k], indices[:, :k].masked_fill(scores[:, :k] == -torch.inf, -1)


def topk(queries, items, k, mask=None, dtype=torch.float32):
    scores = products(queries, items).to(dtype)
    return best_first(scores if mask is None else scores.masked_fill(mask, -torch.inf), k)


def knn(x, k, include_self=True, dtype=torch.float32):
    lengths = x.norm(dim=1)
    cosines = (products(x, x) / (lengths[:, None] * lengths)).nan_to_num(0).to(dtype)
    _, indices = best_first(cosines.clone().fill_diagonal_(2 if include_self else -torch.inf), k)
    return cosines.gather(1, indices), indices


def bpr_loss(
    user_table, item_table, users, positives, negatives, modal_tables=(), modal_weight=1, weights=1
):
    def loss(table):
        margins = (user_table[users] * (table[positives] - table[negatives])).sum(1)
        return -(weights * F.logsigmoid(margins)).mean()

    return loss(item_table) + modal_weight * sum(map(loss, modal_tables))


def negative(seen, items, seed, position):
    """One draw, in Python's integers."""

    def mix(z):
        z %= 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    gamma = 0x9E3779B97F4A7C15
    unseen = [item for item in range(items) if item not in seen]
    return unseen[mix(mix(seed + gamma) + (position + 1) * gamma) * len(unseen) >> 64]


def gat(mask, x, row_scores, column_scores, slope=0.2, kept=1):
    """`kept` is rows × columns × heads: each attention weight's dropout factor."""
    scores = F.leaky_relu(row_scores[:, None] + column_scores, slope)
    weights = scores.masked_fill(~mask[:, :, None], -1e300).softmax(1) * mask[:, :, None]
    return torch.einsum("rch,chw->rhw", weights * kept, x)


def softmax_loss(user_table, item_table, mask, users, weights=None, edge_weights=None):
    """`weights` says for how many items each one stands in the sum, unless the user has it."""
    scores, mask = user_table[users] @ item_table.T, mask[users]
    terms = scores if weights is None else scores + torch.where(mask, 1, weights).log()
    rows = mask.any(1)
    losses = terms[rows].logsumexp(1, keepdim=True) - scores[rows]
    losses = losses if edge_weights is None else losses * edge_weights[users][rows]
    return losses[mask[rows]].sum() / mask.sum().clamp_min(1)


def modal_attention(guides, values, weights, biases, queries):
    parts = zip(guides, weights, biases, queries, strict=True)
    shares = torch.stack([F.linear(g, w, b).tanh() @ q for g, w, b, q in parts]).softmax(0)
    return (shares[:, :, None] * torch.stack(values)).sum(0)


def sddmm(mask, left, right):
    return (left @ right.T)[mask]


def edge_softmax(mask, scores):
    dense = torch.full(mask.shape, -1e300, dtype=scores.dtype).masked_scatter(mask, scores)
    return dense.softmax(1)[mask]


def contrastive_loss(anchors, positives, temperature=0.2, *, cosine=True):
    if cosine:
        anchors, positives = F.normalize(anchors), F.normalize(positives)
    own = torch.arange(len(anchors), device=anchors.device)
    return F.cross_entropy(anchors / temperature @ positives.T, own)


def history_attention(slots, history, heads, kept=None):
    filled = history >= 0
    queries, keys, values = slots.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    scores = queries @ keys.mT * keys.shape[-1] ** -0.5 - 1e30 * ~filled[:, None, None]
    weights = scores.softmax(3) if kept is None else scores.softmax(3) * kept
    shares = filled.to(weights.dtype) / filled.sum(1, keepdim=True).clamp_min(1)
    return (shares[:, None, None] @ weights @ values).flatten(1)
