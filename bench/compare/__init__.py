"""scripts/compare. To add rows, write a module with a `GROUP` (see plan.py) and list it in
__main__.py."""
