/* Passes file descriptors between processes of one user, over abstract Unix sockets, which leave no
 * file behind. No call blocks. */
#ifndef IRIS_LIB_COURIER_H
#define IRIS_LIB_COURIER_H

#include "lib/error.h"

typedef struct iris_courier_address {
    uint64_t name;
    uint64_t password; /* anyone can list socket names, but only peers are told this */
} iris_courier_address;

iris_status iris_courier_listen(iris_courier_address *address, int *listener);
iris_status iris_courier_send(const iris_courier_address *address, int tag, int fd);

/* Takes the next descriptor that has arrived, and drops what strangers sent. */
iris_status iris_courier_receive(int listener, const iris_courier_address *address, int *tag,
                                 int *fd);

#endif
