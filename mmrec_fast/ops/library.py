"""Registration with torch.library, so that autograd, `torch.compile` and `opcheck` see each op."""

from collections.abc import Callable
from typing import Any

import torch

_LIBRARY = torch.library.Library("mmrec_fast", "DEF")
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def define(
    name: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    save: Callable[..., None] | None = None,
    of: str | None = None,
) -> Any:
    """Registers `run`, whose annotations give the schema, and returns what calls it. An op that
    gives the gradients `of` something has no derivative itself. Only the first argument may be a
    list of tensors.

    `torch.library.custom_op` would do, but its first call imports torch._dynamo, for a second.
    """
    _LIBRARY.define(name + torch.library.infer_schema(run, mutates_args=()))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    op = getattr(torch.ops.mmrec_fast, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    if backward := _no_second_derivative(of) if of else backward:
        torch.library.register_autograd(op, backward, setup_context=save, lib=_LIBRARY)
    function = _autograd_function(name, run, backward, save)

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling() or _watched():
            return op(*arguments)
        listed = isinstance(arguments[0], list | tuple)
        flat = (*arguments[0], *arguments[1:]) if listed else arguments
        tensors = [x for x in flat if isinstance(x, torch.Tensor)]
        if any(type(x) not in _PLAIN for x in tensors) or tensors[0].is_meta:
            return op(*arguments)
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            if backward is None or of:
                return op(*arguments)
            return function.apply(len(arguments[0]) if listed else None, *flat)
        return run(*arguments)

    return call


def _watched() -> bool:
    """Whether something wants to see each op. If not, the dispatcher is left out: its round trips
    through Python take longer than a small kernel."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
    )


def _autograd_function(name: str, run: Any, backward: Any, save: Any) -> Any:
    """The op's autograd formula again, for a call that leaves the dispatcher out."""

    def nested(count: int | None, flat: tuple) -> tuple:
        return flat if count is None else ([*flat[:count]], *flat[count:])

    def forward(ctx: Any, count: int | None, *flat: Any) -> Any:
        ctx.list_length, inputs = count, nested(count, flat)
        output = run(*inputs)
        save(ctx, inputs, output)
        return output

    def gradients(ctx: Any, *grads: Any) -> tuple:
        wanted = ctx.needs_input_grad
        ctx.needs_input_grad = nested(ctx.list_length, wanted[1:])
        try:
            first, *others = backward(ctx, *grads)
        finally:
            ctx.needs_input_grad = wanted
        return None, *([first] if ctx.list_length is None else first), *others

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    return type(name, (torch.autograd.Function,), methods)


def _no_second_derivative(of: str) -> Callable[..., Any]:
    def backward(*_: Any) -> None:
        raise NotImplementedError(f"mmrec-fast has no second derivative of {of}")

    return backward
