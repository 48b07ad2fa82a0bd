/* Changes to the environment that are undone in reverse order, so the caller's settings survive. */
#ifndef TEST_RANKS_ENVIRONMENT_H
#define TEST_RANKS_ENVIRONMENT_H

/* `name` must stay valid until the change is undone. */
void environment_push(const char *name, const char *value);
void environment_pop(void);

#endif
