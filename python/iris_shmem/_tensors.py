"""PyTorch's constructors, on the heap.

Each is collective, and returns once every rank's tensor is filled, so peers may use it at once. A
tensor is freed when it is collected, and its place is reused once all ranks have freed theirs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict

from ._arrays import Shape, to_shape, to_torch
from ._errors import ArgumentError
from ._memory import Memory, count_bytes
from .tensor_creation import is_valid_device

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    out: torch.Tensor | None
    dtype: torch.dtype | None
    layout: torch.layout | None
    device: torch.device | str | int | None
    requires_grad: bool
    pin_memory: bool


class LayoutOptions(Options, total=False):
    memory_format: torch.memory_format


class RandomOptions(Options, total=False):
    generator: torch.Generator | None


def _sized(sizes: tuple[Shape, ...], size: Shape | None) -> tuple[Any, ...]:
    """The arguments for sizes that come one by one, as a sequence, or by keyword."""
    return tuple(map(_unwrapped, sizes if size is None else (*sizes, size)))


def _unwrapped(size: Any) -> Any:
    """AMD's Iris also takes ((2, 3),) for (2, 3)."""
    is_wrapped = isinstance(size, tuple | list) and len(size) == 1
    return _unwrapped(size[0]) if is_wrapped and isinstance(size[0], tuple | list) else size


def _check_arguments(name: str, arguments: tuple[Any, ...]) -> None:
    """What AMD's programs expect a ValueError for."""
    if name == "randint" and len(arguments) not in (2, 3):
        raise ArgumentError("randint takes (high, size) or (low, high, size)")
    if name == "arange":
        start, end, step = arguments
        if step == 0 or (end - start) * step < 0:
            raise ArgumentError(f"step must be non-zero, and lead from {start} to {end}")


class Tensors(Memory):
    def empty(
        self, *sizes: Shape, size: Shape | None = None, **options: Unpack[LayoutOptions]
    ) -> torch.Tensor:
        return self._construct("empty", _sized(sizes, size), {**options})

    def zeros(
        self, *sizes: Shape, size: Shape | None = None, **options: Unpack[Options]
    ) -> torch.Tensor:
        return self._construct("zeros", _sized(sizes, size), {**options})

    def ones(
        self, *sizes: Shape, size: Shape | None = None, **options: Unpack[Options]
    ) -> torch.Tensor:
        return self._construct("ones", _sized(sizes, size), {**options})

    def full(self, size: Shape, fill_value: complex, **options: Unpack[Options]) -> torch.Tensor:
        sizes = (size,) if isinstance(size, int) else _unwrapped(size)
        return self._construct("full", (sizes, fill_value), {**options})

    def empty_like(self, input: torch.Tensor, **options: Unpack[LayoutOptions]) -> torch.Tensor:
        return self._construct("empty_like", (input,), {**options})

    def zeros_like(self, input: torch.Tensor, **options: Unpack[LayoutOptions]) -> torch.Tensor:
        return self._construct("zeros_like", (input,), {**options})

    def arange(
        self,
        start: float = 0,
        end: float | None = None,
        step: float = 1,
        **options: Unpack[Options],
    ) -> torch.Tensor:
        limits = (0, start) if end is None else (start, end)
        return self._construct("arange", (*limits, step), {**options})

    def linspace(
        self, start: complex, end: complex, steps: int, **options: Unpack[Options]
    ) -> torch.Tensor:
        count: Any = _unwrapped(steps)
        count = math.prod(count) if isinstance(count, tuple | list) else count
        return self._construct("linspace", (start, end, count), {**options})

    def rand(
        self, *sizes: Shape, size: Shape | None = None, **options: Unpack[RandomOptions]
    ) -> torch.Tensor:
        return self._construct("rand", _sized(sizes, size), {**options})

    def randn(
        self, *sizes: Shape, size: Shape | None = None, **options: Unpack[RandomOptions]
    ) -> torch.Tensor:
        return self._construct("randn", _sized(sizes, size), {**options})

    def randint(
        self,
        *arguments: Shape,
        low: int | None = None,
        high: int | None = None,
        size: Shape | None = None,
        **options: Unpack[RandomOptions],
    ) -> torch.Tensor:
        """randint(high, size) or randint(low, high, size)."""
        given = [value for value in (high, size) if value is not None]
        named = given if low is None else [low, high, size]  # low alone must not pass for high
        return self._construct("randint", _sized((*arguments, *named), None), {**options})

    def uniform(
        self, size: Shape, low: float = 0.0, high: float = 1.0, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        with self._failing_together():
            dtype = self._torch().float32 if dtype is None else dtype
            sizes = to_shape(size)
            model = self._model("empty", (sizes,), {"dtype": dtype})
        return self._allocate_like(model, lambda tensor: tensor.uniform_(low, high))

    def _check_placement(self, torch: Any, device: Any, layout: Any, pin_memory: bool) -> None:
        if layout not in (None, torch.strided) or pin_memory:
            raise ArgumentError("a tensor on the heap is strided, and is not pinned")
        if not is_valid_device(device, self.device):
            raise ArgumentError(
                f"device is {torch.device(device)}, but this rank's heap is on {self.device} "
                f"(the {self.backend} backend)"
            )

    def _construct(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """PyTorch itself works out the shape and the type, on its meta device, and then fills."""
        out, requires_grad = options.pop("out", None), options.pop("requires_grad", False)
        if out is not None:
            return self._refill(out, name, arguments, options).requires_grad_(requires_grad)
        with self._failing_together():
            model = self._model(name, arguments, options).requires_grad_(requires_grad)

        def fill(tensor: torch.Tensor) -> None:
            getattr(self._torch(), name)(*arguments, out=tensor, **options)

        tensor = self._allocate_like(model, None if name.startswith(("zeros", "empty")) else fill)
        return tensor.requires_grad_(requires_grad)

    def _allocate_like(
        self, model: torch.Tensor, fill: Callable[[torch.Tensor], object] | None
    ) -> torch.Tensor:
        shape, strides = tuple(model.shape), model.stride()
        with self._failing_together():
            size = count_bytes(shape, model.element_size())
        form = f"{shape} of {str(model.dtype).removeprefix('torch.')}"
        form += "" if model.is_contiguous() else f" with strides {strides}"
        return self._allocate(
            size, form, lambda raw: to_torch(raw, shape, model.dtype, strides), fill
        )

    def _model(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        torch = self._torch()
        placement = (options.pop(key, None) for key in ("device", "layout", "pin_memory"))
        self._check_placement(torch, *placement)
        shaping = {key: value for key, value in options.items() if key != "generator"}
        _check_arguments(name, arguments)
        if name == "linspace":  # its meta kernel takes seconds to import
            start, end, steps = arguments
            sample = torch.linspace(start, end, min(steps, 1), device="cpu", **shaping)
            return sample.new_empty(steps, device="meta")
        model = getattr(torch, name)(*arguments, device="meta", **shaping)
        self._check_placement(torch, None, model.layout, False)
        if hasattr(model, "placements"):
            raise ArgumentError("a DTensor has a whole and a local shape; pass its to_local()")
        return model

    def _refill(
        self, out: Any, name: str, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        """With `out`, nothing is allocated and the call is local."""
        options["dtype"] = options.get("dtype") or out.dtype
        model = self._model(name, arguments, options)
        if out.numel() != model.numel():
            raise ArgumentError(
                f"The output tensor has {out.numel()} elements, but {model.numel()} are required"
            )
        if out.dtype != model.dtype:
            raise ArgumentError(
                f"The output tensor has dtype {out.dtype}, but {model.dtype} is required"
            )
        if not self.is_symmetric(out):
            raise ArgumentError("The output tensor is not on the symmetric heap of this context")
        shaped = out if out.shape == model.shape else out.view(model.shape)
        return getattr(self._torch(), name)(*arguments, out=shaped, **options)
