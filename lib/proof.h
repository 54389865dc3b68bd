/* Proving a secret of 128 bits. The heap has to work without libsodium, so this is SipHash-2-4 with
 * its wide result, which is small enough to keep here. */
#pragma once

#include "lib/error.h"

/* A secret, a nonce or a proof. */
typedef struct iris_proof {
    uint64_t words[2];
} iris_proof;

iris_status iris_random(void *out, size_t bytes);

/* What only a holder of the secret can compute. */
iris_proof iris_proof_of(iris_proof secret, const void *data, size_t bytes);

/* In constant time. */
static inline bool iris_proofs_match(iris_proof a, iris_proof b)
{
    return ((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1])) == 0;
}
