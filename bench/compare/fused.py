"""The fused operations beside PyTorch on gloo. The work is in peers/fused_calls.py."""

from .plan import Goal, Group, json_lines
from .pytorch import GLOO, runs_of

GOALS = [
    Goal(f"{work}, {tokens} tokens of {dtype}", [GLOO], 5, chart=work if is_charted else "")
    for work in ("Dispatch", "Combine", "All-reduce with RMS norm")
    for tokens in (8, 128)
    for dtype in ("bfloat16", "float16", "float32")
    for is_charted in [(tokens, dtype) == (128, "bfloat16")]
]
GROUP = Group("fused", "Fused operations", runs_of("fused_calls.py", json_lines), GOALS, rounds=3)
