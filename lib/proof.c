#include "lib/proof.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

iris_status iris_random(void *out, size_t bytes)
{
    return getrandom(out, bytes, 0) == (ssize_t)bytes ? IRIS_OK
                                                      : iris_fail_errno(errno, "getrandom");
}

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static void mix(uint64_t v[4], int rounds)
{
    while (rounds--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

iris_proof iris_proof_of(iris_proof secret, const void *data, size_t bytes)
{
    uint64_t v[4] = {secret.words[0] ^ 0x736f6d6570736575, secret.words[1] ^ 0x646f72616e646f83,
                     secret.words[0] ^ 0x6c7967656e657261, secret.words[1] ^ 0x7465646279746573};
    for (size_t at = 0; at <= bytes; at += 8) {
        const size_t left = bytes - at;
        uint64_t word = left < 8 ? (uint64_t)bytes << 56 : 0;
        memcpy(&word, (const char *)data + at, left < 8 ? left : 8);
        v[3] ^= word;
        mix(v, 2);
        v[0] ^= word;
    }
    iris_proof proof;
    for (int half = 0; half < 2; half++) {
        v[2 - half] ^= half ? 0xdd : 0xee;
        mix(v, 4);
        proof.words[half] = v[0] ^ v[1] ^ v[2] ^ v[3];
    }
    return proof;
}
