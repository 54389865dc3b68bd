"""`python -m iris_shmem.run` is `iris-run`."""

from ._launch import main

main()
