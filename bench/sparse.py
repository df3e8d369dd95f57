"""torch's sparse matrices, as the peers of single ops use them."""

import torch


class CachedTranspose(torch.autograd.Function):
    """A sparse product whose backward pass uses a transpose that was built once."""

    @staticmethod
    def forward(ctx, product, transposed, x):
        ctx.transposed = transposed
        return product(x)

    @staticmethod
    def backward(ctx, grad):
        return None, None, ctx.transposed(grad.contiguous())


def sparse_product(matrix):
    forward, backward = (m.coalesce().to_sparse_csr() for m in (matrix, matrix.t()))
    return lambda x: CachedTranspose.apply(forward.matmul, backward.matmul, x)


def coo(indices, values, shape):
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True).coalesce()


def symmetric(pairs, shape, dtype):
    users, items = pairs
    return coo(pairs, (users.bincount()[users] * items.bincount()[items]).to(dtype).rsqrt(), shape)
