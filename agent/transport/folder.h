/* A folder that containers on one machine share. Their abstract sockets do not reach each other, so
 * each agent also listens at a socket file there. The folder is given as a descriptor. */
#pragma once

#include "agent/format/metadata.h"

iris_status iris_folder_open(const char *path, int *folder);

/* It also removes the sockets that killed agents of this machine have left. */
iris_status iris_folder_listen(int folder, const iris_agent_id *own, int *listener);
void iris_folder_leave(int folder, const iris_agent_id *own);

/* Whether that agent has a socket there, and is of this user. */
bool iris_folder_has(int folder, const iris_agent_id *id);
iris_status iris_folder_connect(int folder, const iris_agent_id *id, int *connection);
