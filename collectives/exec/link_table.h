/* The link for each entry of the rank table, made on first use. An entry that names this rank gets
 * a link to itself. */
#ifndef COLLECTIVES_EXEC_LINK_TABLE_H
#define COLLECTIVES_EXEC_LINK_TABLE_H

#include "collectives/exec/inbox_layout.h"
#include "collectives/plan/rank_table.h"
#include "transports/core/links.h"

struct link_table {
    const struct rank_table *rank_table;
    struct links *links;
    const struct inbox_layout *layout;
    struct chorale_link *table; /* an entry's inbox is NULL until it is first needed */
    uint64_t made;              /* how many entries have a link */
    bool has_all_mapped;
};

/* The table may be closed even if this fails. */
chorale_status link_table_open(const struct rank_table *rank_table, struct links *links,
                               const struct inbox_layout *layout, struct link_table *link_table);
void link_table_close(struct link_table *link_table);

/* These make any links that are missing. A failure fails the job. */
chorale_status link_table_require(struct link_table *link_table, uint32_t entry);
chorale_status link_table_require_plan(struct link_table *link_table, const struct plan *plan);

/* All the mapped links, which executors take for granted in a collective. */
chorale_status link_table_require_mapped(struct link_table *link_table);

#endif
