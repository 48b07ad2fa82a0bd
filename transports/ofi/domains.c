#include "transports/ofi/domains.h"

#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "lib/topology/locate.h"

#define MAX_DOMAINS 64

/* The providers of NICs that nothing else here can drive. */
#define OWN_PROVIDERS "efa,cxi"

struct candidate {
    struct fi_info *info;
    unsigned distance;
    char pci_id[PCI_ID_BYTES];
};

bool domains_exist(void)
{
    glob_t found = {0};
    glob("/sys/{bus/pci/drivers/efa/*:*,class/cxi/*}", GLOB_BRACE, NULL, &found);
    bool has_any = found.gl_pathc;
    globfree(&found);
    return has_any;
}

/* The hints ask for no ordering, and accept every mode that rail.c serves. */
static chorale_status list_domains(uint64_t caps, struct fi_info **list)
{
    struct fi_info *hints = libfabric.fi_dupinfo(NULL);
    if (!hints)
        return fail_memory("the list of libfabric's domains");
    hints->caps = FI_MSG | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM | caps;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->domain_attr->cq_data_size = sizeof(uint32_t);
    hints->domain_attr->threading = FI_THREAD_SAFE; /* links are registered outside the proxy */
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  FI_MR_ENDPOINT | FI_MR_HMEM;
    int result = libfabric.fi_getinfo(libfabric_api_version(), NULL, NULL, 0, hints, list);
    libfabric.fi_freeinfo(hints);
    if (result == 0)
        return CHORALE_OK;
    return fail(CHORALE_ERR_UNAVAILABLE, "libfabric has no provider for RMA%s: %s",
                caps ? " in GPU memory" : "", libfabric.fi_strerror(-result));
}

/* A provider over sockets names its domains after the interfaces. */
static bool is_interface(const struct fi_info *info)
{
    return if_nametoindex(info->domain_attr->name);
}

static bool is_allowed(const struct settings *settings, const char *providers,
                       const struct fi_info *info)
{
    char core[FILTER_BYTES] = ""; /* "tcp" of "tcp;ofi_rxm" */
    const char *provider = info->fabric_attr->prov_name, *name = info->domain_attr->name;
    text_append(core, sizeof core, "%.*s", (int)strcspn(provider, ";"), provider);
    return parse_filter_admits(providers, core, NULL) &&
           parse_filter_admits(settings->ofi_devices, name, NULL) &&
           (!is_interface(info) || parse_filter_admits(settings->ifname, name, NULL));
}

static struct candidate candidate_of(const struct settings *settings, const struct device *device,
                                     struct fi_info *info)
{
    struct candidate candidate = {info, DISTANCE_UNKNOWN, ""};
    const struct fi_bus_attr *bus = info->nic ? info->nic->bus_attr : NULL;
    if (bus && bus->bus_type == FI_BUS_PCI) {
        const struct fi_pci_attr *pci = &bus->attr.pci;
        text_append(candidate.pci_id, sizeof candidate.pci_id, "%04x:%02x:%02x.%x", pci->domain_id,
                    pci->bus_id, pci->device_id, pci->function_id);
        candidate.distance =
            locate_distance(settings->topology_file, device->pci_id, candidate.pci_id);
    }
    return candidate;
}

static bool are_one_nic(const struct candidate *a, const struct candidate *b)
{
    return strcmp(a->info->domain_attr->name, b->info->domain_attr->name) == 0 ||
           (*a->pci_id && strcmp(a->pci_id, b->pci_id) == 0);
}

/* The list has the best first. This takes its first provider, and that one's first entry for each
 * NIC. Interfaces may be on separate networks, so it takes only one of those. */
static uint32_t find_candidates(const struct settings *settings, const struct device *device,
                                const char *providers, struct fi_info *list,
                                struct candidate found[MAX_DOMAINS])
{
    uint32_t count = 0;
    for (struct fi_info *info = list; info && count < MAX_DOMAINS; info = info->next) {
        if (!is_allowed(settings, providers, info) ||
            (count && (is_interface(info) || strcmp(info->fabric_attr->prov_name,
                                                    found->info->fabric_attr->prov_name) != 0)))
            continue;
        found[count] = candidate_of(settings, device, info);
        uint32_t first = 0;
        while (!are_one_nic(&found[first], &found[count]))
            first++;
        count += first == count;
    }
    return count;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    return strverscmp(a->info->domain_attr->name, b->info->domain_attr->name);
}

static chorale_status refuse(const struct fi_info *list)
{
    char seen[MESSAGE_BYTES / 2] = "";
    for (const struct fi_info *info = list; info; info = info->next) {
        char entry[128] = "";
        text_append(entry, sizeof entry, ", %s (%s)", info->domain_attr->name,
                    info->fabric_attr->prov_name);
        if (!strstr(seen, entry))
            text_append(seen, sizeof seen, "%s", entry);
    }
    return fail(CHORALE_ERR_UNAVAILABLE,
                "CHORALE_OFI_PROVIDERS, CHORALE_OFI_DEVICES and CHORALE_IFNAME allow none of "
                "libfabric's domains:%s",
                seen + 1);
}

chorale_status domains_choose(const struct settings *settings, const struct device *device,
                              uint64_t caps, struct domain_choice *choice)
{
    *choice = (struct domain_choice){0};
    chorale_status status = list_domains(caps, &choice->list);
    if (status != CHORALE_OK)
        return status;
    struct candidate found[MAX_DOMAINS];
    const char *providers = *settings->ofi_providers ? settings->ofi_providers : OWN_PROVIDERS;
    uint32_t count = find_candidates(settings, device, providers, choice->list, found);
    if (!count && !*settings->ofi_providers && parse_filter_names(settings->transports, "ofi"))
        count = find_candidates(settings, device, "", choice->list, found);
    if (!count)
        return refuse(choice->list);

    /* The ranks of a node take the nearest NICs in turns. */
    qsort(found, count, sizeof *found, compare_candidates);
    uint32_t nearest = 1;
    while (nearest < count && found[nearest].distance == found->distance)
        nearest++;
    choice->count = (uint32_t)min_u64(nearest, MAX_OFI_RAILS);
    choice->distance = found->distance;
    for (uint32_t i = 0; i < choice->count; i++)
        choice->infos[i] =
            found[(uint32_t)device->node_rank % (nearest / choice->count) * choice->count + i].info;
    return CHORALE_OK;
}
