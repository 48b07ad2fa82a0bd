/* An id that passes for valid can be described. Its addresses are never dialled. */
#include <stdlib.h>
#include <string.h>

#include "test/fuzz/rig.h"

void fuzz(void)
{
    struct invitation invitation;
    size_t capacity = 1 + take_byte();
    take_bytes(&invitation, sizeof invitation);
    invitation.magic ^= INVITATION_MAGIC; /* so that zeros are valid */
    if (!invitation_is_valid(&invitation))
        return;
    require(invitation.root.endpoint_count <= LENGTH(invitation.root.endpoints));
    char *text = allocate(capacity);
    contact_describe(&invitation.root, text, capacity);
    require(strlen(text) < capacity);
    free(text);
}
