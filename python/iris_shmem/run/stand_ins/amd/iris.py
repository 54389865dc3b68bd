from iris_shmem.run import import_through_layers

import_through_layers(__name__)
