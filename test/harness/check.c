#include "test/harness/check.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/harness/clock.h"

static struct check_handler handler;
static atomic_bool is_counting;

void set_check_handler(struct check_handler new_handler)
{
    handler = new_handler;
}

bool set_counting(bool counts)
{
    return atomic_exchange(&is_counting, counts);
}

static void report(enum outcome outcome, bool is_fatal, const char *format, va_list arguments)
{
    char reason[REASON_BYTES];
    vsnprintf(reason, sizeof reason, format, arguments);
    if (!handler.record) {
        fprintf(stderr, "%s\n", reason);
        exit(2);
    }
    if (is_fatal)
        handler.abort(reason);
    else
        handler.record(outcome, reason);
}

bool expect(bool holds, const char *format, ...)
{
    /* Relaxed, so that counting adds no order between threads that would hide a data race. */
    if (atomic_load_explicit(&is_counting, memory_order_relaxed))
        atomic_fetch_add_explicit(handler.count, 1, memory_order_relaxed);
    if (holds)
        return true;
    va_list arguments;
    va_start(arguments, format);
    report(FAILED, false, format, arguments);
    va_end(arguments);
    return false;
}

void skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(SKIPPED, false, format, arguments);
    va_end(arguments);
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(FAILED, true, format, arguments);
    va_end(arguments);
    abort();
}

bool expect_status(chorale_status got, chorale_status wanted, const char *what)
{
    return expect(got == wanted, "%s gave %s, not %s: %s", what, chorale_status_name(got),
                  chorale_status_name(wanted), got == CHORALE_OK ? "" : chorale_last_error());
}

bool expect_within(double start_s, double limit_s, const char *what)
{
    double took_s = now_s() - start_s;
    return expect(took_s <= limit_s, "%s took %.1f s, and may take %.1f s", what, took_s, limit_s);
}

static bool is_word_part(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

bool text_mentions(const char *text, const char *format, ...)
{
    char words[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    for (const char *at = strstr(text, words); at; at = strstr(at + 1, words))
        if ((at == text || !is_word_part(at[-1])) && !is_word_part(at[strlen(words)]))
            return true;
    return false;
}

bool error_mentions(const char *words)
{
    return text_mentions(chorale_last_error(), "%s", words);
}

bool error_mentions_rank(int rank)
{
    return text_mentions(chorale_last_error(), "rank %d", rank);
}

bool expect_mention(const char *words)
{
    return expect(error_mentions(words), "\"%s\" is not in the message \"%s\"", words,
                  chorale_last_error());
}

bool expect_rank_mention(int rank)
{
    return expect(error_mentions_rank(rank), "rank %d is not in the message \"%s\"", rank,
                  chorale_last_error());
}
