"""Putting Iris in the place of other libraries. The manual is docs/servers.md.

`iris-run` puts folders of stand_ins/ on PYTHONPATH, so that every Python process below it finds a
stand-in first. Importing one installs a finder, which serves the table below.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

__all__ = ["LIBRARIES", "install", "python_path"]

# For each library, its modules and the layers that replace them, submodules included. Each
# top-level name also needs a stand-in, stand_ins/LIBRARY/NAME.py, like those that are there.
LIBRARIES = {
    "nixl": dict.fromkeys(("nixl", "nixl_rocm", "rixl"), "iris_shmem.nixl"),
    "mooncake": {"mooncake.engine": "iris_shmem.mooncake.engine"},
    "dlslime": {"dlslime._slime_c": "iris_shmem.dlslime._slime_c"},
    "amd": {"iris": "iris_shmem.amd"},
}

_STAND_INS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "stand_ins")


class _Alias:
    """A loader that gives a layer's own module under another name."""

    def __init__(self, layer: str) -> None:
        self._layer = layer

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        layer = sys.modules[module.__name__] = importlib.import_module(self._layer)
        for name, submodule in vars(layer).get("SUBMODULES", {}).items():
            sys.modules[f"{module.__name__}.{name}"] = submodule


def _alias(name: str, layer: str) -> ModuleSpec | None:
    if not importlib.util.find_spec(layer):
        return None
    return ModuleSpec(name, _Alias(layer), origin=layer)  # type: ignore[arg-type]


def _is_stand_in_folder(folder: str) -> bool:
    return os.path.realpath(os.path.dirname(folder)) == os.path.realpath(_STAND_INS)


class _Finder:
    def __init__(self) -> None:
        self.layers: dict[str, str] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for replaced, layer in self.layers.items():
            if name == replaced or name.startswith(replaced + "."):
                return _alias(name, layer + name.removeprefix(replaced))
            if name == replaced.rpartition(".")[0]:
                return self._find_installed(name) or _alias(name, layer.rpartition(".")[0])
        return None

    def _find_installed(self, package: str) -> ModuleSpec | None:
        """The package around a replaced module keeps its other modules."""
        folders = [folder for folder in sys.path if not _is_stand_in_folder(folder)]
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(package, folders if finder is PathFinder else None)
            if spec and spec.origin:  # a mere folder of that name has no origin
                return spec
        return None


_finder = _Finder()


def _choose(libraries: Iterable[str]) -> list[str]:
    chosen = list(libraries) or list(LIBRARIES)
    for library in chosen:
        if library not in LIBRARIES:
            raise ValueError(f"there is no layer for {library!r}, only for {', '.join(LIBRARIES)}")
    return chosen


def install(*libraries: str) -> None:
    """Replaces those libraries, or all, in this process. Call it before they are imported."""
    layers = {name: layer for each in _choose(libraries) for name, layer in LIBRARIES[each].items()}
    for name, layer in layers.items():
        if name in sys.modules and sys.modules[name].__name__ != layer:
            raise ImportError(f"{name} is imported already; call install() before that")
    _finder.layers = _finder.layers | layers
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def python_path(*libraries: str) -> str:
    """What to put at the start of PYTHONPATH to replace those libraries, or all."""
    return os.pathsep.join(os.path.join(_STAND_INS, library) for library in _choose(libraries))


def import_through_layers(name: str) -> None:
    """For the stand-in of that name, which the finder's module then replaces."""
    folder = os.path.dirname(str(sys.modules.pop(name).__file__))
    install(os.path.basename(folder))
    importlib.import_module(name)
