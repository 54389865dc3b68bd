/* Private: how a kernel tells the host what went wrong. A trap would end all GPU use in the
 * process, so the kernel leaves a record and carries on. */
#ifndef IRIS_DEVICE_FAULT_H
#define IRIS_DEVICE_FAULT_H

#include <iris/device/shared_state.h>
#include <iris/device/target.h>

/* The record for the caller to fill in, or NULL while an earlier fault is still unread. */
IRIS_FUNCTION iris_fault_ *iris_claim_fault_(const iris_device *dev)
{
    const uint32_t read = iris_load32_(&dev->watch_->faults_read, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM);
    const uint32_t claimed = iris_cas32_(&dev->control_->faults_claimed, read, read + 1,
                                         IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    return claimed == read ? &dev->watch_->fault : NULL;
}

IRIS_FUNCTION void iris_publish_fault_(const iris_device *dev)
{
    const uint32_t read = iris_load32_(&dev->watch_->faults_read, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    iris_store32_(&dev->watch_->faults_written, read + 1, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
}

/* Keeps the end of a text that is too long: for a path, that is the part that tells. */
IRIS_FUNCTION void iris_copy_text_(char *to, size_t room, const char *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    const size_t skip = length < room ? 0 : length - room + 1;
    for (size_t i = skip; i <= length; i++)
        to[i - skip] = text[i];
}

#endif
