#include "test/fuzz/fixture.h"

#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const uint8_t *input;
static size_t left;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    input = data;
    left = bytes;
    fuzz();
    return 0;
}

size_t input_left(void)
{
    return left;
}

void take_bytes(void *out, size_t bytes)
{
    size_t taken = min_u64(bytes, left);
    memcpy(out, input, taken);
    memset((char *)out + taken, 0, bytes - taken);
    input += taken;
    left -= taken;
}

uint8_t take_byte(void)
{
    uint8_t byte;
    take_bytes(&byte, 1);
    return byte;
}

uint64_t take_number(uint64_t limit)
{
    uint64_t number = take_byte();
    if (number < 128)
        return number;
    if (number < 224)
        return limit + 32 - (number - 128);
    take_bytes(&number, number < 248 ? 2 : sizeof number);
    return number;
}

char *take_text(void)
{
    size_t length = strnlen((const char *)input, left);
    char *text = allocate(length + 1);
    take_bytes(text, length + 1);
    return text;
}

/* Through the sanitizer, whose output stays open when libFuzzer closes stderr. */
void fail_requirement(const char *file, int line, const char *claim)
{
    char summary[512];
    snprintf(summary, sizeof summary, "SUMMARY: %s:%d: not true: %s", file, line, claim);
    __sanitizer_report_error_summary(summary);
    abort();
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    require(memory);
    return memory;
}

int open_pair(int *other)
{
    int fds[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    *other = fds[1];
    return fds[0];
}

void feed(int fd, const void *data, size_t bytes)
{
    socket_send(fd, data, bytes, 0);
}

void fake_job_open(struct job *job)
{
    *job = (struct job){.size = FAKE_JOB_SIZE,
                        .ranks = allocate(FAKE_JOB_SIZE * sizeof *job->ranks),
                        .rendezvous.fd = -1};
    fault_init(&job->fault, NULL);
}
