/* The choice of RDMA ports and GIDs, for hardware that no test machine has. */
#ifdef CHORALE_WITH_IB
#include <arpa/inet.h>
#include <criterion/criterion.h>

#include "lib/topology/locality.h"
#include "transports/ib/connect.h"
#include "transports/ib/ports.h"

static const char *choose(struct port *ports, uint32_t count, uint32_t max_count,
                          uint32_t node_rank)
{
    static char names[256];
    *names = '\0';
    for (uint32_t i = 0, chosen = ports_choose(ports, count, max_count, node_rank); i < chosen; i++)
        text_append(names, sizeof names, "%s%s", i ? " " : "", ports[i].name);
    return names;
}

Test(ports, the_nearest_wins)
{
    struct port ports[] = {{.name = "a", .distance = DISTANCE_OTHER_MEMORY},
                           {.name = "b", .distance = 4},
                           {.name = "c", .distance = 2}};
    cr_assert_str_eq(choose(ports, 3, 2, 0), "c");
}

Test(ports, a_port_that_is_down_is_passed_over_and_keeps_its_position)
{
    struct port ports[] = {{.name = "b", .distance = 2},
                           {.name = "a", .distance = 2, .is_down = true},
                           {.name = "near", .distance = 1, .is_down = true}};
    cr_assert_str_eq(choose(ports, 3, 2, 0), "b");
    cr_assert_eq(ports->position, 1);
}

Test(ports, listed_ports_are_found_by_name_however_far_they_are)
{
    struct port ports[] = {{.name = "mlx5_10", .distance = 9},
                           {.name = "mlx5_2", .distance = 9, .is_down = true},
                           {.name = "mlx5_3", .distance = 1},
                           {.name = "mlx5_1", .distance = 1}};
    cr_assert_eq(ports_choose_listed(ports, 4, 1 << 1 | 1 << 3), 1);
    cr_assert_str_eq(ports->name, "mlx5_10");
    cr_assert_eq(ports->position, 3);
}

/* A digit is the position of a rail's port, or the number of its partner. A dash is none. */
static const char *pair(const char *own, const char *peer)
{
    static char text[MAX_RAILS + 1];
    struct ib_info infos[2] = {0};
    for (size_t end = 0; end < 2; end++)
        for (size_t i = 0; i < MAX_RAILS; i++) {
            char digit = (end ? peer : own)[i];
            infos[end].rails[i].is_offered = digit != '-';
            infos[end].rails[i].position = (uint32_t)(digit - '0');
        }
    uint32_t partners[MAX_RAILS];
    connect_pair_rails(&infos[0], &infos[1], partners);
    for (size_t i = 0; i < MAX_RAILS; i++)
        text[i] = "0123-"[partners[i]];
    return text;
}

Test(ports, rails_pair_by_position_and_then_in_order)
{
    cr_assert_str_eq(pair("01--", "01--"), "01--");
    cr_assert_str_eq(pair("1---", "01--"), "1---");
    cr_assert_str_eq(pair("01--", "1---"), "-0--");
    cr_assert_str_eq(pair("-1--", "01--"), "-1--");
    cr_assert_str_eq(pair("01--", "23--"), "01--");
    cr_assert_str_eq(pair("012-", "23--"), "1-0-");
    cr_assert_str_eq(pair("23--", "012-"), "20--");
}

Test(ports, infiniband_comes_before_a_nearer_ethernet_port)
{
    struct port ports[] = {{.name = "a", .is_ethernet = true, .distance = 1},
                           {.name = "b", .distance = DISTANCE_OTHER_MEMORY}};
    cr_assert_str_eq(choose(ports, 2, 2, 0), "b");
}

Test(ports, ranks_spread_over_equals_in_the_order_of_their_names)
{
    static const char *const wanted[] = {"m_1 m_2", "m_3 m_10", "m_1 m_2"};
    for (uint32_t node_rank = 0; node_rank < 3; node_rank++) {
        struct port ports[] = {{.name = "m_10"}, {.name = "m_3"}, {.name = "m_2"}, {.name = "m_1"}};
        cr_assert_str_eq(choose(ports, 4, 2, node_rank), wanted[node_rank]);
    }
}

static unsigned score_of(const char *address, enum ibv_gid_type type)
{
    struct ibv_gid_entry entry = {.gid_type = type};
    cr_assert_eq(inet_pton(AF_INET6, address, entry.gid.raw), 1);
    return gid_score(&entry);
}

Test(ports, a_routable_gid_of_roce_v2_wins)
{
    static const char *const descending[] = {"::ffff:10.0.0.1", "2001:db8::1", "fe80::1"};
    for (size_t i = 1; i < LENGTH(descending); i++)
        cr_assert_gt(score_of(descending[i - 1], IBV_GID_TYPE_ROCE_V2),
                     score_of(descending[i], IBV_GID_TYPE_ROCE_V2));
    cr_assert_gt(score_of("2001:db8::1", IBV_GID_TYPE_ROCE_V2),
                 score_of("::ffff:169.254.0.1", IBV_GID_TYPE_ROCE_V2));
    cr_assert_gt(score_of("fe80::1", IBV_GID_TYPE_ROCE_V2),
                 score_of("::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V1));
    cr_assert_gt(score_of("fe80::1", IBV_GID_TYPE_IB), 0);
    cr_assert_eq(score_of("::", IBV_GID_TYPE_ROCE_V2), 0);
}
#endif
