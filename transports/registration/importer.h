/* The side of protocol.h that maps other ranks' memory. */
#ifndef TRANSPORTS_REGISTRATION_IMPORTER_H
#define TRANSPORTS_REGISTRATION_IMPORTER_H

#include "transports/registration/protocol.h"

struct importer;

/* The set must outlive the importer. */
chorale_status importer_open(const struct peer_set *set, struct importer **out);

/* NULL is accepted. */
void importer_close(struct importer *importer);

#endif
