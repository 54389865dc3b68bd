"""What `import nixl` finds under `python -m iris_shmem.nixl`, in child processes too."""

import iris_shmem.nixl

_IS_STAND_IN = True

iris_shmem.nixl.install()
