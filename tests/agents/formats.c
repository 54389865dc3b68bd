/* The serialized forms of descriptors and metadata. */
#include "buffer.h"

#include <stdlib.h>

static const iris_descriptor sample[] = {
    {0x7f0012345678, 4096},
    {16, 128, "keys", 1000, 512},
    {0, 0},
    {UINT64_MAX - 1, 1, NULL, 1, 0},
    {(UINT64_C(1) << 32) + 1, UINT64_C(1) << 33, "values \xc3\xa9", UINT64_C(1) << 34, 3},
    {7, 9, "keys"},
};

/* Written by version 1 of the formats. They are never to be changed. */
static const char descriptors_1[] =
    "iris:SVJTRAEGAPis0ZGB4B-AIAMQgAEEa2V5c-gHgAQAAAAC_v__________"
    "AQEBAAOBgICAEICAgIAgCXZhbHVlcyDDqYCAgIBAAwEHCQRrZXlz-eu1sdK-6Wo";
static const char metadata_1[] =
    "iris:SVJTTQEBEWZpcnN0IG9mIGl0cyBraW5k75uvzfis0ZEBkOTQsofTru7-"
    "AQZzYW1wbGUkMDAwMDAwMDAtMDAwMC0wMDAwLTAwMDAtMDAwMDAwMDAwMDAxAQECAwRjdWRhAAADAgEBgKCAgIDgH4BAAA"
    "AAAQd3ZWlnaHRzAgOAgICAgMAfgICAgCABAgIAAEE9-xznNUx4";

static void expect_descriptors(const void *data, size_t bytes, const iris_descriptor *wanted,
                               size_t wanted_count)
{
    iris_descriptor *found;
    size_t count;
    OK(iris_descriptors_deserialize(data, bytes, &found, &count));
    CHECK(count == wanted_count);
    for (size_t i = 0; i < count; i++) {
        CHECK(found[i].address == wanted[i].address && found[i].bytes == wanted[i].bytes);
        CHECK(found[i].count == wanted[i].count && found[i].stride == wanted[i].stride);
        CHECK(wanted[i].region ? found[i].region && strcmp(found[i].region, wanted[i].region) == 0
                               : !found[i].region);
    }
    iris_release_result(found);
}

static void expect_plain_text(const char *text, size_t bytes)
{
    CHECK(strlen(text) == bytes);
    CHECK(strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_:") ==
          bytes);
}

void descriptors_survive_both_formats(void)
{
    for (iris_format format = IRIS_FORMAT_BINARY; format <= IRIS_FORMAT_TEXT; format++) {
        for (size_t count = 0; count <= COUNT_OF(sample); count++) {
            void *data;
            size_t bytes;
            OK(iris_descriptors_serialize(count ? sample : NULL, count, format, &data, &bytes));
            if (format == IRIS_FORMAT_TEXT)
                expect_plain_text(data, bytes);
            expect_descriptors(data, bytes, sample, count);
            iris_release_result(data);
        }
    }
}

/* The text form is a prefix up to the last colon, then the binary form in base64url. */
static blob binary_of(const char *text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    blob binary = {malloc(strlen(text)), 0};
    const char *next = strrchr(text, ':');
    CHECK(binary.data && next);
    for (unsigned held = 0, bits = 0; *++next;) {
        const char *digit = strchr(digits, *next);
        CHECK(digit);
        held = held << 6 | (unsigned)(digit - digits);
        if ((bits += 6) >= 8)
            binary.data[binary.bytes++] = (unsigned char)(held >> (bits -= 8));
    }
    return binary;
}

void version_1_of_both_formats_is_still_read(void)
{
    const blob descriptors = binary_of(descriptors_1), metadata = binary_of(metadata_1);
    expect_descriptors(descriptors_1, strlen(descriptors_1), sample, COUNT_OF(sample));
    expect_descriptors(descriptors.data, descriptors.bytes, sample, COUNT_OF(sample));
    /* Only metadata that was understood can tell whose it is, and what that agent speaks. */
    iris_agent *agent = start(HERE, "learner")->agent;
    const iris_status status = iris_agent_add_peer(agent, metadata_1, strlen(metadata_1), NULL);
    CHECK(status == IRIS_ERR_MISMATCH);
    SAYS("'first of its kind' speaks protocol 1");
    FAILS(iris_agent_add_peer(agent, metadata.data, metadata.bytes, NULL), status,
          "first of its kind");
    free(descriptors.data);
    free(metadata.data);
}

typedef iris_status reader(iris_agent *agent, const void *data, size_t bytes);

static iris_status read_metadata(iris_agent *agent, const void *data, size_t bytes)
{
    return iris_agent_add_peer(agent, data, bytes, NULL);
}

static iris_status read_descriptors(iris_agent *agent, const void *data, size_t bytes)
{
    iris_descriptor *found = NULL;
    size_t count;
    (void)agent;
    const iris_status status = iris_descriptors_deserialize(data, bytes, &found, &count);
    iris_release_result(found);
    return status;
}

static bool is_refused(iris_status status)
{
    return status == IRIS_ERR_ARGUMENT || status == IRIS_ERR_UNSUPPORTED;
}

/* Each copy has its exact size, so that a sanitizer sees a read past the end. */
static void damage(reader *read, iris_agent *agent, const unsigned char *data, size_t bytes)
{
    for (size_t length = 0; length < bytes; length++) {
        unsigned char *cut = malloc(length ? length : 1);
        CHECK(cut);
        memcpy(cut, data, length);
        CHECK(is_refused(read(agent, cut, length)));
        free(cut);
    }
    unsigned char *copy = malloc(bytes + 1);
    CHECK(copy);
    memcpy(copy, data, bytes);
    for (size_t i = 0; i < 8 * bytes; i++) {
        copy[i / 8] ^= (unsigned char)(1 << i % 8);
        CHECK(is_refused(read(agent, copy, bytes)));
        copy[i / 8] = data[i / 8];
    }
    copy[bytes] = 'A';
    CHECK(is_refused(read(agent, copy, bytes + 1)));
    free(copy);
}

void damaged_or_truncated_metadata_is_refused(void)
{
    party *learner = start(HERE, "learner"), *subject = start(HERE, "subject");
    buffer *near = new_buffer(learner, FROM_MALLOC, 500, NULL),
           *far = new_buffer(subject, AGENT_HOST, 500, "far");
    OK(register_part(far, 1, 2, NULL));
    for (iris_format format = IRIS_FORMAT_BINARY; format <= IRIS_FORMAT_TEXT; format++) {
        void *data;
        size_t bytes;
        OK(iris_agent_get_metadata(subject->agent, NULL, 0, format, &data, &bytes));
        if (format == IRIS_FORMAT_TEXT)
            expect_plain_text(data, bytes);
        damage(read_metadata, learner->agent, data, bytes);
        CHECK(is_refused(read_descriptors(NULL, data, bytes)));
        /* The first round finds no peer added, the second the known peer unharmed. */
        CHECK(peer_status(learner, subject) ==
              (format == IRIS_FORMAT_BINARY ? IRIS_ERR_NOT_FOUND : IRIS_OK));
        if (format == IRIS_FORMAT_BINARY)
            OK(read_metadata(learner->agent, data, bytes));
        exchange(near, far);
        iris_release_result(data);
    }
}

void damaged_or_truncated_descriptors_are_refused(void)
{
    iris_agent *agent = start(HERE, "learner")->agent;
    for (iris_format format = IRIS_FORMAT_BINARY; format <= IRIS_FORMAT_TEXT; format++) {
        void *data;
        size_t bytes;
        OK(iris_descriptors_serialize(sample, COUNT_OF(sample), format, &data, &bytes));
        damage(read_descriptors, NULL, data, bytes);
        CHECK(is_refused(read_metadata(agent, data, bytes)));
        iris_release_result(data);
    }
}
