/* Time, and waiting without spinning, which leaves the cores to the ranks that have work. */
#ifndef TEST_HARNESS_CLOCK_H
#define TEST_HARNESS_CLOCK_H

/* Monotonic, and the same in all processes of a machine. */
double now_s(void);

void sleep_s(double seconds);

/* Sleeps between two polls of a wait that began at `start_s`. The pause grows with the wait. */
void poll_pause(double start_s);

#endif
