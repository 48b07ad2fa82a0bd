/* The links for each entry of the rank table, made on first use. An entry that names this rank gets
 * links to itself. */
#ifndef COLLECTIVES_EXEC_LINK_TABLE_H
#define COLLECTIVES_EXEC_LINK_TABLE_H

#include "collectives/exec/inbox_layout.h"
#include "collectives/exec/shared_lane.h"
#include "collectives/plan/rank_table.h"
#include "transports/core/links.h"

struct link_table {
    const struct rank_table *rank_table;
    struct links *links;
    const struct inbox_layout *layout;
    bool has_all_mapped;

    /* One block of memory, which a GPU gets a copy of. It has a row of entries for each kind of
     * link, or only the first row if all links are mapped. Mapped links are always in that row. An
     * entry's inbox is NULL until it is first needed. */
    struct chorale_link *table;
    size_t bytes;
    size_t changed_start, changed_end; /* offsets; whoever copies the block may reset them to 0 */
};

/* The table may be closed even if this fails. */
chorale_status link_table_open(const struct rank_table *rank_table, struct links *links,
                               const struct inbox_layout *layout, struct link_table *link_table);
void link_table_close(struct link_table *link_table);

/* These two point into `block`, which is the table or a copy. */
struct transfer_layout link_table_transfer_layout(const struct link_table *link_table,
                                                  const struct chorale_link *block);
struct shared_lanes link_table_shared_lanes(const struct link_table *link_table,
                                            const struct chorale_link *block, enum link_kind kind);

/* These make any links that are missing. A failure fails the job. */
chorale_status link_table_require_transfer(struct link_table *link_table,
                                           const struct transfer *transfer,
                                           struct transfer_path *path);
chorale_status link_table_require_plan(struct link_table *link_table, const struct plan *plan,
                                       enum link_kind kind);

/* All the mapped links, which executors take for granted in a collective. */
chorale_status link_table_require_mapped(struct link_table *link_table);

#endif
