/* NVTX ranges, for profilers. They cost one branch while no profiler is attached, and do nothing if
 * the library was built without CUDA's headers. */
#ifndef LIB_TRACE_H
#define LIB_TRACE_H

void trace_begin(const char *name);
void trace_end(void);

#endif
