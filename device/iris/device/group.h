/* Where a thread stands in its launch, and barriers among threads of one block. */
#ifndef IRIS_DEVICE_GROUP_H
#define IRIS_DEVICE_GROUP_H

#include <iris/device/target.h>

/* The thread's index in its block, and the block's size, over all of its dimensions. */
IRIS_FUNCTION uint32_t iris_thread_index(void)
{
    return iris_thread_index_();
}

IRIS_FUNCTION uint32_t iris_block_size(void)
{
    return iris_block_size_();
}

/* The block's index in the grid, and the number of blocks, along x. */
IRIS_FUNCTION uint32_t iris_block_index(void)
{
    return iris_block_index_();
}

IRIS_FUNCTION uint32_t iris_grid_size(void)
{
    return iris_grid_size_();
}

/* The start and the step of a loop that strides over the whole grid. */
IRIS_FUNCTION size_t iris_global_index(void)
{
    return (size_t)iris_block_index() * iris_block_size() + iris_thread_index();
}

IRIS_FUNCTION size_t iris_global_size(void)
{
    return (size_t)iris_grid_size() * iris_block_size();
}

/* 32 or 64. The last warp of a block may have fewer threads: see iris_group_size(). */
IRIS_FUNCTION uint32_t iris_warp_size(void)
{
    return iris_warp_size_();
}

/* The thread's index in its group. */
IRIS_FUNCTION uint32_t iris_group_index(iris_group group)
{
    if (group == IRIS_THREAD)
        return 0;
    return group == IRIS_WARP ? iris_thread_index() & (iris_warp_size() - 1) : iris_thread_index();
}

/* The number of threads in the thread's group. */
IRIS_FUNCTION uint32_t iris_group_size(iris_group group)
{
    if (group == IRIS_THREAD || (IRIS_TARGET_CPU && iris_block_size() == 1))
        return 1;
    if (group != IRIS_WARP)
        return iris_block_size();
    const uint32_t remaining =
        iris_block_size() - iris_thread_index() + iris_group_index(IRIS_WARP);
    return remaining < iris_warp_size() ? remaining : iris_warp_size();
}

/* Waits for the group. What its threads wrote before is then visible to all of them. */
IRIS_FUNCTION void iris_sync(iris_group group)
{
    iris_group_sync_(group);
}

#endif
