/* An id that passes for valid can be described. Its addresses are never dialled. */
#include <stdlib.h>
#include <string.h>

#include "test/fuzz/rig.h"

void fuzz(void)
{
    struct unique_id unique_id;
    size_t capacity = 1 + take_byte();
    take_bytes(&unique_id, sizeof unique_id);
    unique_id.magic ^= UNIQUE_ID_MAGIC; /* so that zeros are valid */
    if (!unique_id_is_valid(&unique_id))
        return;
    require(unique_id.root.endpoint_count <= LENGTH(unique_id.root.endpoints));
    char *text = allocate(capacity);
    listen_address_describe(&unique_id.root, text, capacity);
    require(strlen(text) < capacity);
    free(text);
}
