"""SGLang imports names from its GPU kernels, and on a CPU with PyTorch's attention calls none."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
