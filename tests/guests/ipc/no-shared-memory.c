// A host that shares no memory refuses segments plainly.
// test: graphene-only
// test: flags --host linux-basic
// test: skip linux-basic because the flag is there already
#include "check.h"
#include <sys/shm.h>

int main(void) { CHECK_ERRNO(shmget(IPC_PRIVATE, 4096, 0600), ENOSYS); }
