/* The memory that transfers may use, on either side, and how they name it. */
#ifndef IRIS_AGENT_MEMORY_H
#define IRIS_AGENT_MEMORY_H

#include <iris/agent/agent.h>

/* Otherwise GCC warns of memory that is registered before it is filled. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__) && !defined(__CUDACC__)
#define IRIS_ADDRESS_IS_NOT_READ_ __attribute__((access(none, 2)))
#else
#define IRIS_ADDRESS_IS_NOT_READ_
#endif

/* Makes a range of host or GPU memory a region, which peers may read and write once they have the
 * agent's new metadata. It must stay allocated until it is deregistered. Regions may overlap or be
 * empty, and the same one may be registered several times. `name` may be NULL; otherwise no other
 * region may have it. Host memory that is read-only can only be a source.
 *
 * Transfers fail with IRIS_ERR_NOT_FOUND where a mapped file has shrunk or its disk is full, and if
 * host memory was unmapped before they were posted. Before Linux 6.11, that takes a file's region
 * to exceed 256 KiB. Nothing can tell that memory was freed and reused, protected anew, or unmapped
 * in the middle of a copy. */
IRIS_API iris_status iris_agent_register(iris_agent *agent, const void *address, size_t bytes,
                                         const char *name) IRIS_ADDRESS_IS_NOT_READ_;

/* The same for a region that transfers may only read, such as a model's weights. It must not
 * overlap a writable one, so first deregister the region that iris_agent_alloc() made. */
IRIS_API iris_status iris_agent_register_read_only(iris_agent *agent, const void *address,
                                                   size_t bytes,
                                                   const char *name) IRIS_ADDRESS_IS_NOT_READ_;

/* The room for a region's label, with its final zero. */
#define IRIS_LABEL_BYTES 1024

/* Either of the two, with a text that travels in the agent's metadata and says what the memory
 * holds. Python puts a tensor's type, shape and strides there. NULL is the empty text. If the
 * region is registered already, it keeps its label, and one with a name refuses another. */
IRIS_API iris_status iris_agent_register_labeled(iris_agent *agent, const void *address,
                                                 size_t bytes, const char *name, const char *label,
                                                 int read_only) IRIS_ADDRESS_IS_NOT_READ_;

#define IRIS_MAX_FILE_REGION_BYTES (((size_t)1 << 41) - 1)

/* Makes `bytes` of a regular file or a block device, from `offset` on, a region. It serves as the
 * remote side of the agent's transfers to itself, and peers do not learn of it. *address stands for
 * its first byte in descriptors and in iris_agent_deregister(); it is no memory. The agent keeps a
 * duplicate of the descriptor, which must not append. If that is read-only, so is the region.
 *
 * The range may reach past the file's end: a write extends the file, and a read fails with
 * IRIS_ERR_NOT_FOUND. A full disk is IRIS_ERR_SYSTEM. Either can leave a transfer half done. A
 * write that is done is as durable as after pwrite(), so O_SYNC or fsync() apply. With O_DIRECT,
 * blocks must be aligned as for that. */
IRIS_API iris_status iris_agent_register_file(iris_agent *agent, int fd, uint64_t offset,
                                              size_t bytes, const char *name, void **address);

/* Undoes one registration with the same arguments. After the last, no transfer of any agent touches
 * the memory, unless another region covers it; those that still need it fail.
 *
 * IRIS_ERR_TIMEOUT names what could not be shut out. The memory must then not be reused or freed
 * until the call is repeated with success. Hardware leaves these to be waited for:
 * - a copy that a GPU has been given, and reads and writes of files that have begun, up to 68 MiB;
 * - for the last region in a plain GPU allocation, each peer that has used it, which can unmap it
 *   only while it runs and once its GPU's kernels have ended;
 * - a peer that was stopped within a CPU copy, unless it is visible in /proc and runs on x86-64
 *   with AVX2 and glibc 2.35. */
IRIS_API iris_status iris_agent_deregister(iris_agent *agent, const void *address, size_t bytes,
                                           const char *name) IRIS_ADDRESS_IS_NOT_READ_;

/* On the CPU backend, every kind is host memory. Later releases may add kinds. */
typedef enum iris_memory_kind {
    IRIS_MEMORY_HOST = 0x900,
    IRIS_MEMORY_DEVICE = 0x901,
    /* From the driver's virtual memory management. Peers get a fabric handle where the machine has
     * them, and otherwise a file descriptor. */
    IRIS_MEMORY_VMM_DEVICE = 0x902,
    IRIS_MEMORY_VMM_HOST = 0x903,
    IRIS_MEMORY_FILE = 0x904 /* from iris_agent_register_file(); it cannot be allocated */
} iris_memory_kind;

/* Allocates zeroed memory that peers on this host map and copy directly, and registers it as
 * `name`. `place` is the GPU's ordinal or, for host memory, the NUMA node; -1 is the agent's GPU,
 * or any node. Zero bytes give NULL. The block lives no longer than the agent. */
IRIS_API iris_status iris_agent_alloc(iris_agent *agent, iris_memory_kind kind, int place,
                                      size_t bytes, const char *name, void **out);

/* Deregisters all the agent's regions in a block from iris_agent_alloc(), and frees it. Only
 * IRIS_MEMORY_DEVICE waits for other processes, since the drivers demand it. After
 * IRIS_ERR_TIMEOUT, repeat the call. NULL is accepted. */
IRIS_API iris_status iris_agent_free(iris_agent *agent, void *block);

/* Copies within this process, for programs that link no GPU runtime. Each end is host or GPU
 * memory, registered or not, and they must not overlap. The copy follows the work of the default
 * stream on the destination's GPU, or else the source's, and is complete on return. */
IRIS_API iris_status iris_agent_copy(iris_agent *agent, void *to, const void *from, size_t bytes);

typedef struct iris_region_info {
    const char *name; /* NULL if it has none */
    uint64_t address; /* in the process that registered it */
    uint64_t bytes;
    iris_memory_kind kind;
    int gpu; /* the ordinal in that process, or -1 */
    int read_only;
    int reserved_[7];
} iris_region_info;

/* A peer's regions, as its metadata gave them, or with a NULL peer the agent's own. They come in
 * the order of their addresses, in one block for iris_release_result(). */
IRIS_API iris_status iris_agent_list_regions(iris_agent *agent, const char *peer,
                                             iris_region_info **regions, size_t *count);

/* The same for one region, whose info->name is then `name`. */
IRIS_API iris_status iris_agent_find_region(iris_agent *agent, const char *peer, const char *name,
                                            iris_region_info *info);

/* The label of the region that has region->name or, if that is NULL, its address and bytes. */
IRIS_API iris_status iris_agent_get_label(iris_agent *agent, const char *peer,
                                          const iris_region_info *region,
                                          char label[IRIS_LABEL_BYTES]);

/* One block of memory, or a run of blocks at equal distances. Each block lies within one region;
 * an empty one may lie anywhere. */
typedef struct iris_descriptor {
    uint64_t address; /* with `region`, the offset into it */
    uint64_t bytes;   /* of each block */
    const char *region;
    uint64_t count;  /* of blocks; 0 counts as 1, and is refused with a stride */
    uint64_t stride; /* from the start of one block to that of the next */
} iris_descriptor;

typedef enum iris_format {
    IRIS_FORMAT_BINARY = 0xa00,
    /* Letters, digits, '-', '_' and ':', which JSON and URLs take as they are. A zero byte follows,
     * outside the size. Calls that read either format tell them apart. */
    IRIS_FORMAT_TEXT = 0xa01
} iris_format;

/* The most bytes in the binary form of descriptors or metadata. */
#define IRIS_MAX_SERIALIZED_BYTES ((size_t)1 << 29)

/* Descriptors in a versioned form that every later release reads, and back. Both results are for
 * iris_release_result(). */
IRIS_API iris_status iris_descriptors_serialize(const iris_descriptor *descriptors, size_t count,
                                                iris_format format, void **data, size_t *bytes);
IRIS_API iris_status iris_descriptors_deserialize(const void *data, size_t bytes,
                                                  iris_descriptor **descriptors, size_t *count);

/* Frees metadata, an event or a list of peers, regions or descriptors, at any time. NULL is
 * accepted. */
IRIS_API void iris_release_result(void *result);

#endif
