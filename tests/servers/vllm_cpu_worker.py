"""A worker with which vLLM's CUDA wheel serves on a CPU.

That wheel lacks the CPU platform's compiled kernels, so they are done in PyTorch here. The names
are private to the pinned release. Nothing here touches the transfer of a KV cache.
"""

import torch
from vllm import _custom_ops
from vllm.v1.worker.cpu_worker import CPUWorker


def map_slots(request_starts, positions, block_table, slots, block_size):
    bounds = request_starts.tolist()
    for request, (first, end) in enumerate(zip(bounds, bounds[1:], strict=False)):
        own = positions[first:end].long()
        slots[first:end] = block_table[request, own // block_size] * block_size + own % block_size


def fill_cache(key, value, key_cache, value_cache, slots, *_, **__):
    """A cache is [blocks, heads, tokens of a block, head size]."""
    for new, cache in ((key, key_cache), (value, value_cache)):
        cache[slots // cache.shape[2], :, slots % cache.shape[2]] = new[: len(slots)]


def attention(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, **more):
    bounds, block_size = query_start_loc.tolist(), key_cache.shape[2]
    for request, length in enumerate(seq_lens.tolist()):
        new, tokens = slice(*bounds[request : request + 2]), torch.arange(length)
        blocks = more["block_table"][request, tokens // block_size].long()
        heads = [
            each.transpose(0, 1)
            for each in (
                query[new],
                key_cache[blocks, :, tokens % block_size],
                value_cache[blocks, :, tokens % block_size],
            )
        ]
        causal = tokens <= tokens[new.start - new.stop :, None]
        output[new] = torch.nn.functional.scaled_dot_product_attention(
            *heads, causal, scale=more["scale"], enable_gqa=True
        ).transpose(0, 1)


torch.ops._C.init_cpu_memory_env = lambda *_: None
torch.ops._C.compute_slot_mapping_kernel_impl = map_slots
torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1).flatten()
_custom_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
_custom_ops.cpu_attn_reshape_and_cache = fill_cache
_custom_ops.cpu_attention_with_kv_cache = attention
torch.accelerator.current_device_index = lambda: 0  # the Mooncake connector asks for it


class Worker(CPUWorker):
    pass
