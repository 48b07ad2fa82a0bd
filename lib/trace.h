/* NVTX ranges, for profilers. They cost a test while none is attached, and need CUDA's headers. */
#ifndef LIB_TRACE_H
#define LIB_TRACE_H

void trace_begin(const char *name);
void trace_end(void);

#endif
