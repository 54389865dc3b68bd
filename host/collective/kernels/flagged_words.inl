/* Words of 8 bytes that have 4 of data and their call's flag, and arrive whole. Their sender needs
 * no fence, so they take one trip, one way. Calls use two places for them in turn. */
#pragma once

#include <iris/kernel.h>

#define FLAG_PERIOD 2048

IRIS_FUNCTION uint64_t flagged_word(uint64_t call, uint32_t data)
{
    return (call % FLAG_PERIOD + 1) << 32 | data;
}

/* Flags repeat, so these calls clear the next one's words, well before an old word could pass for
 * new. */
IRIS_FUNCTION int is_time_to_clear(uint64_t call)
{
    return call % (FLAG_PERIOD / 2) >= FLAG_PERIOD / 2 - 2;
}

IRIS_FUNCTION iris_status await_flagged_word(const iris_device *dev, const uint64_t *word,
                                             uint64_t call, int sender, uint32_t *data)
{
    const uint64_t flag = flagged_word(call, 0) >> 32;
    iris_status status = IRIS_OK;
    uint64_t seen, began = 0;
    for (uint64_t polls = 1;
         (seen = iris_load64_(word, IRIS_RELAXED, IRIS_SCOPE_SYSTEM)) >> 32 != flag &&
         status == IRIS_OK;
         polls++) {
        iris_pause_(dev, polls);
        if (polls % IRIS_POLLS_PER_LOOK_ == 0)
            status = iris_check_status_page_(dev, &began, sender);
    }
    *data = (uint32_t)seen;
    if (seen >> 32 == flag)
        return IRIS_OK;
    iris_report_(dev, IRIS_SITE_("a collective"),
                 status == IRIS_ERR_PEER ? IRIS_FAULT_ABANDONED_ : IRIS_FAULT_TIMEOUT_, word,
                 sender, IRIS_CMP_EQ, flag, seen >> 32);
    return status;
}
