"""Registers each op with torch.library, so that autograd, `torch.compile` and `opcheck` see it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("mmrec_fast", "DEF")
_PLAIN_TENSORS = frozenset({Tensor, torch.nn.Parameter})


def _private_check(name: str) -> Callable[[], Any]:
    """torch has no public form of these checks. Without one, every call uses the dispatcher."""
    return getattr(getattr(torch, "_C", None), name, lambda: True)


_in_dispatch_mode = _private_check("_len_torch_dispatch_stack")
_in_func_transform = _private_check("_are_functorch_transforms_active")


def any_transformed(tensors: Iterable[Tensor]) -> bool:
    """Whether one has a forward-mode tangent, or is inside `torch.func.jvp`, `grad` or `vmap`.

    A registered op would drop a tangent without a word, and so give a derivative of zero.
    """
    may_be_wrapped = not torch.compiler.is_compiling() and _in_func_transform()
    if not may_be_wrapped and getattr(forward_ad, "_current_level", 0) < 0:
        return False  # the usual case, in which no tensor needs a look
    return any(
        (may_be_wrapped and torch.func.debug_unwrap(x) is not x)
        or forward_ad.unpack_dual(x).tangent is not None
        for x in tensors
        if x.is_floating_point()
    )


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


class Backward:
    """An op's gradient formula, written with names in place of autograd's positions.

    `formula` takes the gradients of the outputs, and returns a dict from the name of an input to its
    gradient. Its keyword-only parameters say what the forward pass saves. Each is the name of an
    input, of an `auxiliary` output, `output` for the first output, or `needs_grad`, which is a dict
    from the name of each input to whether it needs a gradient.

    `auxiliary` names the outputs after the first, which then have no gradient. `only_for={"x": "w"}`
    saves x only if w requires a gradient.
    """

    def __init__(
        self,
        formula: Callable[..., Mapping[str, Any]],
        auxiliary: Sequence[str] = (),
        only_for: Mapping[str, str] | None = None,
    ) -> None:
        self.formula = formula
        self.auxiliary = auxiliary
        self.only_for = only_for or {}
        keywords = inspect.getfullargspec(formula).kwonlyargs
        self.takes_needs_grad = "needs_grad" in keywords
        self.saved_names = [name for name in keywords if name != "needs_grad"]

    def save(self, ctx: Any, inputs: dict[str, Any], output: Any) -> None:
        if self.auxiliary:
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)
            inputs.update(zip(("output", *self.auxiliary), output, strict=True))
        else:
            inputs["output"] = output
        tensors: list[Tensor] = []
        ctx.places, ctx.constants = {}, {}
        for name in self.saved_names:
            value = inputs[name]
            if name in self.only_for and not inputs[self.only_for[name]].requires_grad:
                ctx.constants[name] = None
            elif isinstance(value, Tensor):
                ctx.places[name] = len(tensors)
                tensors.append(value)
            elif isinstance(value, list | tuple) and isinstance(value[0], Tensor):
                ctx.places[name] = slice(len(tensors), len(tensors) + len(value))
                tensors += value
            else:
                ctx.constants[name] = value
        ctx.save_for_backward(*tensors)

    def gradients(self, ctx: Any, needs_grad: dict[str, Any], grads: tuple) -> Mapping[str, Any]:
        if self.auxiliary:
            grads = grads[:1]
        if grads[0] is None:
            return {}
        tensors = ctx.saved_tensors
        saved = {name: tensors[place] for name, place in ctx.places.items()} | ctx.constants
        if self.takes_needs_grad:
            saved["needs_grad"] = needs_grad
        return self.formula(*grads, **saved)


def define(
    name: str,
    run: Callable[..., Any],
    *,
    fake: Callable[..., Any],
    backward: Backward | None = None,
    gradient_of: str | None = None,
) -> Any:
    """Registers `run` as an op, and returns the function that calls it.

    The annotations of `run` give the schema. Only its first parameter may be a list of tensors.
    `fake` returns empty outputs of the right shapes, and takes those parameters of `run` that it
    names. An op that computes the `gradient_of` something cannot be differentiated itself.

    `torch.library.custom_op` is not used because its first call imports the compiler, which takes
    a second.
    """
    names, fake_names = _parameter_names(run), _parameter_names(fake)
    _LIBRARY.define(name + torch.library.infer_schema(run, mutates_args=()))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    op = getattr(torch.ops.mmrec_fast, name).default

    def run_fake(*arguments: Any) -> Any:
        return fake(*(arguments[names.index(name)] for name in fake_names))

    torch.library.register_fake(op, run_fake, lib=_LIBRARY)
    has_derivative = backward is not None or gradient_of is not None
    direct_function = None
    if backward is not None:
        direct_function = _register_backward(op, run, backward)
    elif gradient_of is not None:
        torch.library.register_autograd(op, _no_second_derivative(gradient_of), lib=_LIBRARY)

    def call(*arguments: Any) -> Any:
        """Leaves the dispatcher out where nothing needs it, since it costs more than a small kernel."""
        list_length, flat = _flatten(arguments)
        tensors = [x for x in flat if isinstance(x, Tensor)]
        if has_derivative and any_transformed(tensors):
            raise NotImplementedError(
                f"mmrec-fast's {name} supports neither forward-mode derivatives nor torch.func "
                "transforms of these inputs. Use backward() or torch.autograd.grad."
            )
        if (
            torch.compiler.is_compiling()
            or _in_dispatch_mode()
            or _in_func_transform()
            or torch.jit.is_tracing()
        ):
            return op(*arguments)
        if not _PLAIN_TENSORS.issuperset(map(type, tensors)) or tensors[0].is_meta:
            return op(*arguments)
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            return run(*arguments)
        if direct_function is None:
            return op(*arguments)
        return direct_function.apply(list_length, *flat)

    return call


def _flatten(arguments: Sequence[Any]) -> tuple[int | None, tuple]:
    """`autograd.Function` cannot see into a list, so a leading list is spread out."""
    if isinstance(arguments[0], list | tuple):
        return len(arguments[0]), (*arguments[0], *arguments[1:])
    return None, tuple(arguments)


def _unflatten(list_length: int | None, flat: tuple) -> tuple:
    return flat if list_length is None else ([*flat[:list_length]], *flat[list_length:])


def _register_backward(op: Any, run: Callable[..., Any], backward: Backward) -> Any:
    """Also returns an `autograd.Function` with the same formula, which calls `run` directly."""
    names = _parameter_names(run)

    def save(ctx: Any, inputs: tuple, output: Any) -> None:
        backward.save(ctx, dict(zip(names, inputs, strict=True)), output)

    def input_gradients(ctx: Any, needs_grad: tuple, grads: tuple) -> tuple:
        found = backward.gradients(ctx, dict(zip(names, needs_grad, strict=True)), grads)
        first, *others = map(found.get, names)
        if first is None and isinstance(needs_grad[0], list):
            first = [None] * len(needs_grad[0])
        return first, *others

    def registered_backward(ctx: Any, *grads: Any) -> tuple:
        return input_gradients(ctx, ctx.needs_input_grad, grads)

    def direct_forward(ctx: Any, list_length: int | None, *flat: Any) -> Any:
        ctx.list_length, inputs = list_length, _unflatten(list_length, flat)
        output = run(*inputs)
        save(ctx, inputs, output)
        return output

    def direct_backward(ctx: Any, *grads: Any) -> tuple:
        needs_grad = _unflatten(ctx.list_length, ctx.needs_input_grad[1:])
        return None, *_flatten(input_gradients(ctx, needs_grad, grads))[1]

    torch.library.register_autograd(op, registered_backward, setup_context=save, lib=_LIBRARY)
    methods = {"forward": staticmethod(direct_forward), "backward": staticmethod(direct_backward)}
    return type(op.name().partition("::")[2], (torch.autograd.Function,), methods)


def _no_second_derivative(of: str) -> Callable[..., Any]:
    def backward(*_: Any) -> None:
        raise NotImplementedError(f"mmrec-fast has no second derivative of {of}")

    return backward
