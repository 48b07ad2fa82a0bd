/* What this process holds. */
#ifndef TEST_SUPPORT_PROCESS_H
#define TEST_SUPPORT_PROCESS_H

int process_count_fds(void);
int process_count_threads(void);

#endif
