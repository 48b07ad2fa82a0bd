/* What MPI's datatypes and operators are in Chorale's terms. */
#ifndef COLLECTIVES_FRONTENDS_PMPI_DATATYPES_H
#define COLLECTIVES_FRONTENDS_PMPI_DATATYPES_H

#include <chorale.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

#define NO_NATIVE_TYPE UINT8_MAX

/* Its high bits are the good ones. */
static inline uint64_t hash_of_handle(uintptr_t handle)
{
    return (uint64_t)handle * 0x9e3779b97f4a7c15u;
}

struct datatype {
    MPI_Datatype handle;
    size_t size;
    MPI_Aint extent;
    bool is_dense;  /* its bytes lie in the order in which MPI packs them, with no gaps */
    uint8_t family; /* 0 unless it is predefined, and so takes some of MPI's operators */
    uint8_t native; /* a chorale_type, or NO_NATIVE_TYPE */
};

/* Once MPI has started. */
void datatypes_open(void);

/* The predefined types that are in common use, by a hash of their handles. */
#define PREDEFINED_SLOTS 256
extern struct datatype predefined_datatypes[PREDEFINED_SLOTS];

/* Its slot among those, which is all zeros for any other type. */
static inline struct datatype *datatype_predefined(MPI_Datatype handle)
{
    uint8_t index = (uint8_t)(hash_of_handle((uintptr_t)handle) >> 56);
    while (predefined_datatypes[index].handle != handle && predefined_datatypes[index].size)
        index++;
    return &predefined_datatypes[index];
}

/* Returns false for MPI_DATATYPE_NULL, which is described as empty. */
bool datatype_read(MPI_Datatype handle, struct datatype *type);

/* Who can combine elements of a type with an operator. */
enum combiner { BY_NOBODY, BY_CHORALE, BY_MPI, BY_PROGRAM };

/* Sets *native if that is Chorale. */
enum combiner datatype_find_combiner(const struct datatype *type, MPI_Op op, chorale_op *native);

#endif
