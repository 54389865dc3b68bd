/* MPI's one-sided calls as a contender: a window from MPI_Win_allocate, in one passive epoch. MPI
 * ends the job on an error. */
#include <mpi.h>
#include <stdint.h>
#include <string.h>

#define CONTENDER "Open MPI"

typedef struct library {
    int rank;
    char *window;
    MPI_Win handle;
} library;

static inline void meet(const library *lib)
{
    MPI_Win_sync(lib->handle);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(lib->handle);
}

/* MPI may read a put's source until the next flush, so each slot has its own. */
static inline void store_word(const library *lib, size_t offset, uint64_t value)
{
    static uint64_t sources[512];
    sources[offset / 8] = value;
    MPI_Put(&sources[offset / 8], 8, MPI_BYTE, 1, (MPI_Aint)offset, 8, MPI_BYTE, lib->handle);
}

static inline void complete(const library *lib)
{
    MPI_Win_flush(1, lib->handle);
}

static inline void write_bytes(const library *lib, size_t offset, const void *from, size_t bytes)
{
    MPI_Put(from, (int)bytes, MPI_BYTE, 1, (MPI_Aint)offset, (int)bytes, MPI_BYTE, lib->handle);
    complete(lib);
}

static inline uint64_t fetch_add(const library *lib, size_t offset, uint64_t value)
{
    uint64_t old;
    MPI_Fetch_and_op(&value, &old, MPI_UINT64_T, 1, (MPI_Aint)offset, MPI_SUM, lib->handle);
    MPI_Win_flush_local(1, lib->handle);
    return old;
}

#include "heap_work.h"

int main(int argc, char **argv)
{
    library lib;
    MPI_Info hints;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &lib.rank);
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "alloc_shared_noncontig", "true");
    MPI_Info_set(hints, "accumulate_ordering", "none");
    MPI_Info_set(hints, "accumulate_ops", "same_op");
    MPI_Info_set(hints, "acc_single_intrinsic", "true");
    MPI_Info_set(hints, "same_size", "true");
    MPI_Info_set(hints, "same_disp_unit", "true");
    MPI_Win_allocate(WINDOW_BYTES, 1, hints, MPI_COMM_WORLD, &lib.window, &lib.handle);
    MPI_Info_free(&hints);
    memset(lib.window, 0, DATA_OFFSET);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, lib.handle);
    measure_everything(&lib, NULL);
    MPI_Win_unlock_all(lib.handle);
    MPI_Win_free(&lib.handle);
    MPI_Finalize();
    return 0;
}
