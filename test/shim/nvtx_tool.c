/* A minimal profiler to load with NVTX_INJECTION64_PATH. It prints each range on stderr as
 * it ends. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

#define MAX_DEPTH 8

static _Thread_local const char *names[MAX_DEPTH];
static _Thread_local int depth;

static int push(const char *name)
{
    names[depth % MAX_DEPTH] = name;
    return depth++;
}

static int pop(void)
{
    fprintf(stderr, "range %s\n", names[--depth % MAX_DEPTH]);
    return depth;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size))
        return 0;
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
