"""The same for ROCm's name of NIXL."""

import iris_shmem.nixl

_IS_STAND_IN = True

iris_shmem.nixl.install()
