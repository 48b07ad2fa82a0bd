/* Distances and binding, on the machine that two_sockets.xml describes. CPU 0 has a GPU and three
 * NICs, each further from the GPU than the last, and CPU 1 has a NIC. */
#include <criterion/criterion.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/topology/locate.h"

#define GPU "0000:03:00.0"
#define NIC_OF_CPU_1 "0000:80:00.0"

static void set_up(void)
{
    setenv("HWLOC_XMLFILE", "test/unit/two_sockets.xml", 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    setenv("HWLOC_PLUGINS_PATH", "/dev/null", 1);
}

TestSuite(locality, .init = set_up);

Test(locality, distance_grows_with_each_step_up)
{
    cr_assert_lt(locate_distance("", GPU, "0000:04:00.0"), DISTANCE_HOST_BRIDGE);
    cr_assert_eq(locate_distance("", GPU, "0000:05:00.0"), DISTANCE_HOST_BRIDGE);
    cr_assert_eq(locate_distance("", GPU, "0000:10:00.0"), DISTANCE_SAME_MEMORY);
    cr_assert_eq(locate_distance("", GPU, NIC_OF_CPU_1), DISTANCE_OTHER_MEMORY);
    cr_assert_eq(locate_distance("", GPU, "0000:77:00.0"), DISTANCE_UNKNOWN);
    cr_assert_eq(locate_distance("", GPU, "virtual"), DISTANCE_UNKNOWN);
}

Test(locality, a_place_has_its_switch_bridge_and_socket)
{
    struct place gpu, beside, other;
    locality_find_place(GPU, &gpu);
    locality_find_place("0000:04:00.0", &beside);
    locality_find_place(NIC_OF_CPU_1, &other);
    cr_assert_str_eq(pci_bus_name(gpu.switches[0]).text, "0000:02");
    cr_assert_eq(gpu.switches[1], 0);
    cr_assert_str_eq(pci_bus_name(other.host_bridge).text, "0000:80");
    cr_assert(gpu.socket == 1 && other.socket == 2 && other.numa_node == 2);
    cr_assert_eq(path_by_pcie(&gpu, &beside, &(uint32_t){0}), PATH_PCIE_SWITCH);
    cr_assert_eq(path_by_pcie(&gpu, &other, &(uint32_t){0}), PATH_SOCKETS);
}

static void expect_only_cpu(int cpu)
{
    cpu_set_t cpus;
    cr_assert_eq(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    cr_assert(CPU_COUNT(&cpus) == 1 && CPU_ISSET(cpu, &cpus));
}

Test(locality, a_thread_moves_to_its_device)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) || !CPU_ISSET(0, &cpus) || !CPU_ISSET(1, &cpus))
        cr_skip_test("it needs CPUs 0 and 1");
    locality_bind_thread(NIC_OF_CPU_1);
    expect_only_cpu(1);
    cr_assert_eq(locate_distance("", "", NIC_OF_CPU_1), DISTANCE_SAME_MEMORY);
    locality_bind_thread(GPU);
    expect_only_cpu(0);
    cr_assert_eq(locate_distance("", "", NIC_OF_CPU_1), DISTANCE_OTHER_MEMORY);
}

/* MPOL_DEFAULT is 0. */
static int memory_policy(void)
{
    int policy;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0) != 0)
        cr_skip_test("this kernel has no memory policies");
    return policy;
}

Test(locality, a_memory_policy_lasts_only_for_its_scope)
{
    cr_assert_eq(memory_policy(), 0);
    struct numa_scope scope = locality_enter_memory(GPU);
    cr_assert_neq(memory_policy(), 0);
    locality_leave_memory(scope);
    cr_assert_eq(memory_policy(), 0);
}
