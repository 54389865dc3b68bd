"""DLSlime's endpoints over Iris's transfer agents. The manual is docs/layers.md."""

from ._slime_c import *  # noqa: F403
