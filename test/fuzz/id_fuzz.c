/* An id that passes for valid can be described. Its addresses are never connected to. */
#include <stdlib.h>
#include <string.h>

#include "test/fuzz/fixture.h"

void fuzz(void)
{
    struct unique_id unique_id;
    size_t capacity = 1 + take_byte();
    take_bytes(&unique_id, sizeof unique_id);
    unique_id.magic ^= UNIQUE_ID_MAGIC; /* so that zeros are valid */
    if (!unique_id_is_valid(&unique_id))
        return;
    require(unique_id.server.endpoint_count <= LENGTH(unique_id.server.endpoints));
    char *text = allocate(capacity);
    listen_address_describe(&unique_id.server, text, capacity);
    require(strlen(text) < capacity);
    free(text);
}
