/* The switch's multicast objects. As for memory, a handle is a descriptor. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "test/driver/switch.h"
#include "test/nvls/looped.h"

#define MAX_OBJECTS 256
#define MAX_BINDINGS 8

/* What one GPU has of an object. */
struct member {
    struct binding {
        char *contents; /* NULL if this is unused */
        size_t offset, bytes;
    } bindings[MAX_BINDINGS];
    bool is_added, has_access;
    CUdeviceptr address;
    size_t mapped_bytes;
};

static struct object {
    ino_t file;
    CUmulticastObjectProp properties;
    uint32_t added;
    struct member members[MOCK_GPUS];
} objects[MAX_OBJECTS];

static int object_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool switch_loses_a_copy;
void (*switch_before_bind)(int ordinal);

static void unlock(const int *unused)
{
    pthread_mutex_unlock(&lock);
}

#define LOCK_UNTIL_RETURN() \
    __attribute__((cleanup(unlock), unused)) const int held = pthread_mutex_lock(&lock)

#define REQUIRE(condition, message) \
    do { \
        if (!(condition)) \
            return mock_error(__func__, message); \
    } while (0)

int switch_objects_created(void)
{
    return object_count;
}

static struct stat status_of(CUmemGenericAllocationHandle handle)
{
    struct stat status = {0};
    fstat((int)handle, &status);
    return status;
}

static struct object *find_object(CUmemGenericAllocationHandle handle)
{
    ino_t file = status_of(handle).st_ino;
    for (int i = object_count; i--;)
        if (objects[i].file == file)
            return &objects[i];
    return NULL;
}

static struct member *find_mapping(CUdeviceptr address, struct object **object)
{
    for (int i = object_count; i--;) {
        *object = &objects[i];
        for (struct member *each = objects[i].members; each < objects[i].members + MOCK_GPUS;
             each++)
            if (address - each->address < each->mapped_bytes)
                return each;
    }
    return NULL;
}

static struct binding *find_binding(struct member *member, size_t offset, size_t bytes)
{
    for (struct binding *each = member->bindings; each < member->bindings + MAX_BINDINGS; each++)
        if (each->contents && offset < each->offset + each->bytes && each->offset < offset + bytes)
            return each;
    return NULL;
}

CUresult cuMulticastGetGranularity(size_t *bytes, const CUmulticastObjectProp *properties,
                                   CUmulticastGranularity_flags option)
{
    MAY_FAIL();
    *bytes = option == CU_MULTICAST_GRANULARITY_MINIMUM ? SWITCH_MIN_BYTES : SWITCH_BEST_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *handle,
                           const CUmulticastObjectProp *properties)
{
    MAY_FAIL();
    LOCK_UNTIL_RETURN();
    REQUIRE(properties->size && properties->size % SWITCH_MIN_BYTES == 0,
            "the size is no multiple of the granularity");
    REQUIRE(properties->numDevices && !properties->flags, "no GPUs, or flags");
    REQUIRE(object_count < MAX_OBJECTS, "too many objects");
    *handle = (CUmemGenericAllocationHandle)memfd_create("multicast", MFD_CLOEXEC);
    objects[object_count++] =
        (struct object){.file = status_of(*handle).st_ino, .properties = *properties};
    return CUDA_SUCCESS;
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle handle, CUdevice gpu)
{
    MAY_FAIL();
    LOCK_UNTIL_RETURN();
    struct object *object = find_object(handle);
    REQUIRE(object && mock_context(gpu), "no such object or GPU");
    REQUIRE(!object->members[gpu].is_added, "the GPU is in the team already");
    REQUIRE(object->added < object->properties.numDevices, "the team is full");
    object->members[gpu].is_added = true;
    object->added++;
    return CUDA_SUCCESS;
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle handle, size_t offset,
                            CUmemGenericAllocationHandle memory, size_t memory_offset, size_t bytes,
                            unsigned long long flags)
{
    MAY_FAIL();
    if (switch_before_bind)
        switch_before_bind(mock_current()->ordinal);
    LOCK_UNTIL_RETURN();
    struct object *object = find_object(handle);
    struct stat status = status_of(memory);
    size_t gpu = (size_t)status.st_size % SWITCH_PAGE_BYTES,
           memory_bytes = (size_t)status.st_size - gpu;
    REQUIRE(object && !flags, "no such object, or flags");
    REQUIRE(object->added == object->properties.numDevices, "it would block for the other GPUs");
    REQUIRE((offset | memory_offset | bytes) % SWITCH_MIN_BYTES == 0,
            "a size or an offset is no multiple of the granularity");
    REQUIRE(memory_offset + bytes <= memory_bytes && offset + bytes <= object->properties.size,
            "it runs past the memory or the object");
    REQUIRE(gpu < MOCK_GPUS && object->members[gpu].is_added, "the memory is not of the team");
    REQUIRE(status.st_mode & S_IROTH || !object->properties.handleTypes,
            "the object can be shared, but the memory cannot");
    struct member *member = &object->members[gpu];
    REQUIRE(!find_binding(member, offset, bytes), "something is bound there");
    struct binding *binding = member->bindings;
    while (binding->contents)
        REQUIRE(++binding < member->bindings + MAX_BINDINGS, "too many bindings");
    *binding = (struct binding){
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, (int)memory, (off_t)memory_offset),
        offset, bytes};
    mock_count(1);
    return CUDA_SUCCESS;
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle handle, CUdevice gpu, size_t offset,
                           size_t bytes)
{
    LOCK_UNTIL_RETURN();
    struct object *object = find_object(handle);
    REQUIRE(object && mock_context(gpu), "no such object or GPU");
    struct binding *binding = find_binding(&object->members[gpu], offset, bytes);
    REQUIRE(binding && binding->offset == offset && binding->bytes == bytes,
            "that is not what was bound");
    munmap(binding->contents, bytes);
    binding->contents = NULL;
    mock_count(-1);
    return CUDA_SUCCESS;
}

bool switch_export(CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                   CUresult *result)
{
    LOCK_UNTIL_RETURN();
    const struct object *object = find_object(handle);
    if (object && !(object->properties.handleTypes & type))
        *result = mock_error(__func__, "the object was not made for that type of handle");
    return object;
}

static CUresult map_object(struct object *object, CUdeviceptr address, size_t bytes, size_t offset)
{
    NEED_CONTEXT();
    REQUIRE(object->added == object->properties.numDevices, "it would block for the other GPUs");
    REQUIRE((address | bytes) % SWITCH_MIN_BYTES == 0,
            "the address or the size is no multiple of the granularity");
    REQUIRE(!offset && bytes <= object->properties.size, "it runs past the object");
    struct member *member = &object->members[mock_current()->ordinal];
    member->address = address;
    member->mapped_bytes = bytes;
    mock_count(1);
    return CUDA_SUCCESS;
}

bool switch_map(CUdeviceptr address, size_t bytes, size_t offset,
                CUmemGenericAllocationHandle handle, CUresult *result)
{
    LOCK_UNTIL_RETURN();
    struct object *object = find_object(handle);
    if (object)
        *result = map_object(object, address, bytes, offset);
    return object;
}

static CUresult check_whole(const struct member *member, CUdeviceptr address, size_t bytes)
{
    REQUIRE(address == member->address && bytes == member->mapped_bytes,
            "that is not what was mapped");
    return CUDA_SUCCESS;
}

bool switch_set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                       CUresult *result)
{
    LOCK_UNTIL_RETURN();
    struct object *object;
    struct member *member = find_mapping(address, &object);
    if (!member)
        return false;
    *result = check_whole(member, address, bytes);
    member->has_access = access->location.id == member - object->members &&
                         access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return true;
}

bool switch_unmap(CUdeviceptr address, size_t bytes, CUresult *result)
{
    LOCK_UNTIL_RETURN();
    struct object *object;
    struct member *member = find_mapping(address, &object);
    if (!member)
        return false;
    *result = check_whole(member, address, bytes);
    member->mapped_bytes = 0;
    mock_count(-1);
    return true;
}

char *switch_find_copy(const char *all, uint32_t index)
{
    if ((uintptr_t)all & LOOPED_MARK)
        return looped_copy(all, index);
    LOCK_UNTIL_RETURN();
    struct object *object;
    const struct member *mapping = find_mapping((CUdeviceptr)all, &object);
    if (!mapping || !mapping->has_access) {
        mock_error("multimem", "that is no multicast address within reach");
        return NULL;
    }
    if (index >= object->added - switch_loses_a_copy)
        return NULL;
    struct member *member = object->members;
    while (!member->is_added || index--)
        member++;
    size_t offset = (CUdeviceptr)all - mapping->address;
    const struct binding *binding = find_binding(member, offset, 1);
    if (!binding)
        mock_error("multimem", "some GPU has nothing bound there");
    return binding ? binding->contents + (offset - binding->offset) : NULL;
}
