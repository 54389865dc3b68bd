"""Mooncake's transfer engine over Iris's transfer agents. The manual is docs/layers.md."""
