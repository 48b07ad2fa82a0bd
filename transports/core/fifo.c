#include "transports/core/fifo.h"

#include "lib/topology/locality.h"

chorale_status fifo_open(const struct device *device, uint64_t first_ticket,
                         struct chorale_fifo *fifo)
{
    void *host = NULL, *tickets = NULL;
    struct numa_scope scope = locality_enter_memory(device->pci_id);
    chorale_status status = device->ops->allocate(device, MEMORY_HOST, sizeof *fifo->host, &host);
    locality_leave_memory(scope);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_LOCAL, sizeof *fifo->tickets, &tickets);
    fifo->host = host;
    fifo->tickets = tickets;
    if (status != CHORALE_OK)
        return status;
    fifo->host->popped = first_ticket;
    for (size_t i = 0; i < CHORALE_FIFO_ENTRIES; i++)
        fifo->host->entries[i].turn = first_ticket;
    struct chorale_fifo_tickets first = {first_ticket, first_ticket};
    return device->ops->copy(device, &first, sizeof first, tickets);
}

void fifo_close(const struct device *device, struct chorale_fifo *fifo)
{
    device->ops->release(device, MEMORY_HOST, sizeof *fifo->host, fifo->host);
    device->ops->release(device, MEMORY_LOCAL, sizeof *fifo->tickets, fifo->tickets);
}

bool fifo_drain(struct chorale_fifo_host *fifo, fifo_handler *handler, void *context)
{
    uint64_t ticket = fifo->popped;
    for (;; ticket++) {
        size_t entry = ticket % CHORALE_FIFO_ENTRIES;
        if (chorale_semaphore_read(&fifo->entries[entry].turn) != ticket + 1) /* Q1 */
            break;
        handler(context, &fifo->entries[entry].notice, ticket);
    }
    if (ticket == fifo->popped)
        return false;
    chorale_semaphore_fence(); /* Q2 */
    chorale_semaphore_set(&fifo->popped, ticket);
    return true;
}
