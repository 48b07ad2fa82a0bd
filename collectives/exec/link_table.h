/* The link for each entry of the roster. An entry that names this rank gets a link to itself. */
#ifndef COLLECTIVES_EXEC_LINK_TABLE_H
#define COLLECTIVES_EXEC_LINK_TABLE_H

#include "collectives/exec/inbox_layout.h"
#include "collectives/plan/rank_table.h"
#include "transports/core/links.h"

struct wiring {
    const struct roster *roster;
    struct links *links;
    const struct layout *layout;
    struct chorale_link *table; /* an entry's inbox is NULL until it is first needed */
    uint64_t made;              /* entries so far */
};

/* Whatever it returns, the wiring may be closed. */
chorale_status wiring_open(const struct roster *roster, struct links *links,
                           const struct layout *layout, struct wiring *wiring);
void wiring_close(struct wiring *wiring);

/* These make any links that are missing. A failure fails the job. */
chorale_status wiring_require(struct wiring *wiring, uint32_t entry);
chorale_status wiring_require_plan(struct wiring *wiring, const struct plan *plan);

#endif
