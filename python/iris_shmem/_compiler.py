"""Keeps torch.compile from moving accesses to the heap past a signal, a wait or a barrier.

The compiler takes a tensor to change only through the graph. So it may read one early or once, and
it puts stores off to the end. A break in the graph prevents that. Where fullgraph=True allows none,
each access to shared memory becomes an ordered operator.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.multiprocessing.reductions import StorageWeakRef

from . import _operators
from ._arrays import is_shared
from ._errors import UnsupportedError

# These take shared memory at its own address, as that argument.
_IN_PLACE = {_operators.write: 0, _operators.read: 1, _operators.signal: 0}
_ORDERING = {*_IN_PLACE, _operators.barrier, _operators.send, _operators.recv}


@torch.compiler.disable
def call_between_graphs(call: Callable[..., Any], *arguments: Any) -> Any:
    return call(*arguments)


@torch.compiler.assume_constant_result
def keep_order() -> bool:
    graph = InstructionTranslator.current_tx().output
    if _order_accesses not in graph.register_finalizer_fns:
        graph.add_graph_finalizer(_order_accesses)
    return True


@torch.compiler.assume_constant_result
def stays_in_graph() -> bool:
    tracer = InstructionTranslator.current_tx()
    return bool((tracer.one_graph or tracer.error_on_graph_break) and keep_order())


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _aliases(value: Any, tensor: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(_aliases(item, tensor) for item in value)
    return isinstance(value, torch.Tensor) and (
        StorageWeakRef(value.untyped_storage()) == StorageWeakRef(tensor.untyped_storage())
    )


def _is_shared_input(node: Any) -> bool:
    given = getattr(node.meta.get("grapharg"), "example", None)
    return isinstance(given, torch.Tensor) and is_shared(given)


def _is_opaque(node: Any) -> bool:
    """A kernel may need the address itself, and the compiler keeps no order with it."""
    packet = getattr(node.target, "overloadpacket", node.target)
    name = getattr(packet, "_qualified_op_name", "aten::")
    is_known = name.startswith(("aten:", "iris:"))
    return isinstance(packet, torch._ops.HigherOrderOperator) or not is_known


def _ordered_by_data(graph: Any) -> list[Any]:
    """What collectives and kernels take. In a graph with no other call of ours, it stays as it is."""
    nodes = []
    for node in graph.nodes:
        if node.target in _operators.COLLECTIVES.values():
            nodes += [node.args[0], *(user for user in node.users if user.target == "copy_")]
        elif _is_opaque(node) or node.target in _operators.FUSED:
            nodes += node.all_input_nodes
    return [_example(node) for node in nodes]


def _use_copy(graph: Any, node: Any, shared: Any, is_changed: bool) -> None:
    with graph.inserting_before(node):
        old = new = graph.call_function(_operators.load, (shared,))
        if is_changed:
            new = graph.call_method("clone", (old,))
    old.meta["example_value"] = new.meta["example_value"] = _example(shared)
    if _example(node) is _example(shared):  # an operation in place, or one with nothing to do
        node.replace_all_uses_with(shared)
    node.replace_input_with(shared, new)
    if is_changed:
        with graph.inserting_after(node):
            graph.call_function(_operators.store, (shared, old, new))


def _order_accesses(module: Any) -> None:
    graph = module.graph
    inputs = [node for node in graph.find_nodes(op="placeholder") if _is_shared_input(node)]
    if not any(node.target in _ORDERING for node in graph.nodes):
        exempt = _ordered_by_data(graph)
        inputs = [node for node in inputs if not _aliases(exempt, _example(node))]
    input_of = {node: _example(node) for node in inputs}  # and of their views
    for node in list(graph.nodes):
        for shared in [used for used in node.all_input_nodes if used in input_of]:
            whole, value = input_of[shared], _example(node)
            if node.op == "output":
                continue
            if node.target in _IN_PLACE and node.args[_IN_PLACE[node.target]] is shared:
                continue
            if _is_opaque(node):
                raise UnsupportedError(
                    f"{node.target} takes a tensor of the heap in one graph with a signal, wait, "
                    "copy, message or barrier, and could be moved past it; compile without "
                    "fullgraph=True"
                )
            if _aliases(value, whole) and value is not _example(shared):
                input_of[node] = whole
            elif isinstance(_example(shared), torch.Tensor):
                _use_copy(graph, node, shared, whole._version > 0)
    module.recompile()
