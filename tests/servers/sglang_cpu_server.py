"""Starts SGLang's server on a CPU. Its worker processes import this file too.

With Mooncake, its scheduler hands page indices to the sender through pinned memory and a CUDA
event. That is turned off, so that it hands them over as it does with NIXL.
"""

import runpy

from sglang.srt.disaggregation.mooncake.conn import MooncakeKVSender

MooncakeKVSender.supports_host_tensor_indices = False

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
