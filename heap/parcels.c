/* Broadcasts and all-gathers of host memory, a piece in each round of a meeting. */
#include "heap/meeting.h"

#include <string.h>

typedef struct parcel_note {
    uint64_t bytes;
    int64_t root;
} parcel_note;

/* Posts one piece of `data`, if that is not NULL, and checks that all ranks mean the same. */
static iris_status post_piece(iris_meeting *meeting, enum iris_topic topic, iris_status status,
                              parcel_note note, const char *data, size_t piece)
{
    if (status == IRIS_OK && data)
        iris_meeting_post(meeting, data, piece);
    IRIS_TRY(iris_meet(meeting, topic, status, &note, sizeof note));
    for (int rank = 0; rank < meeting->size; rank++) {
        parcel_note theirs;
        memcpy(&theirs, iris_meeting_note(meeting, rank), sizeof theirs);
        if (theirs.bytes != note.bytes)
            return iris_fail(IRIS_ERR_MISMATCH, "rank %d passed %s and rank %d passed %s",
                             meeting->rank, IRIS_SIZE(note.bytes), rank, IRIS_SIZE(theirs.bytes));
        if (theirs.root != note.root)
            return iris_fail(IRIS_ERR_MISMATCH, "rank %d passed root %d and rank %d passed root %d",
                             meeting->rank, (int)note.root, rank, (int)theirs.root);
    }
    return IRIS_OK;
}

static size_t piece_at(const iris_meeting *meeting, size_t done, size_t bytes)
{
    const size_t room = iris_meeting_room(meeting);
    return bytes - done < room ? bytes - done : room;
}

iris_status iris_meeting_broadcast(iris_meeting *meeting, iris_status status, void *buffer,
                                   size_t bytes, int root)
{
    size_t done = 0;
    do {
        const size_t piece = piece_at(meeting, done, bytes);
        char *at = buffer ? (char *)buffer + done : NULL;
        IRIS_TRY(post_piece(meeting, IRIS_TOPIC_BROADCAST, status, (parcel_note){bytes, root},
                            meeting->rank == root ? at : NULL, piece));
        if (at && meeting->rank != root)
            memcpy(at, iris_meeting_inbox(meeting, root), piece);
        done += piece;
    } while (done < bytes);
    return IRIS_OK;
}

iris_status iris_meeting_all_gather(iris_meeting *meeting, iris_status status, void *all,
                                    const void *mine, size_t bytes)
{
    size_t done = 0;
    do {
        const size_t piece = piece_at(meeting, done, bytes);
        IRIS_TRY(post_piece(meeting, IRIS_TOPIC_ALL_GATHER, status, (parcel_note){bytes, 0},
                            mine ? (const char *)mine + done : NULL, piece));
        for (int rank = 0; all && rank < meeting->size; rank++)
            memcpy((char *)all + (size_t)rank * bytes + done, iris_meeting_inbox(meeting, rank),
                   piece);
        done += piece;
    } while (done < bytes);
    return IRIS_OK;
}
