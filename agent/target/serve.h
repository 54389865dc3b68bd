/* The target's half of a staged read or write. It trusts no address that an initiator names.
 * The calls fill in a reserved reply, or fail if the request makes no sense. */
#pragma once

#include "agent/target/connection.h"

/* The bytes that a read or a write moves. */
iris_status iris_count_request(const iris_message *request, size_t *bytes);
void iris_serve_check(iris_target_conn *conn, const iris_message *request, iris_message *reply);

/* Both give IRIS_PENDING while the connection's GPU batch runs. The second then gives its
 * outcome. */
iris_status iris_serve_copy(iris_target_conn *conn, const iris_message *request,
                            iris_message *reply);
iris_status iris_serve_settle(iris_target_conn *conn);

/* IRIS_PENDING until the adapter has moved the data. A failure says that the request is malformed.
 */
iris_status iris_serve_direct(iris_target_conn *conn, const iris_message *request,
                              iris_message *reply);
