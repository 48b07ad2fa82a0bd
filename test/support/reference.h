/* A reference implementation of docs/arithmetic.md, written for clarity and sharing no code with
 * the library. It expects the default floating-point environment, and needs -lm. */
#ifndef TEST_SUPPORT_REFERENCE_H
#define TEST_SUPPORT_REFERENCE_H

#include <chorale.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Stands for a pre-multiplied sum. Each input is multiplied by its scale in the accumulator's type,
 * which rounds, before it is added in the first level. */
#define REFERENCE_PREMUL_SUM ((chorale_op)(CHORALE_MAXLOC + 1))

/* These stand for functions, which take any type and work byte by byte. Neither is associative, so
 * a result shows how its operands were grouped. */
#define REFERENCE_COMMUTATIVE ((chorale_op)(CHORALE_MAXLOC + 2))
#define REFERENCE_NON_COMMUTATIVE ((chorale_op)(CHORALE_MAXLOC + 3))

void reference_function(chorale_op op, const void *in, void *inout, size_t bytes);

#define REFERENCE_TYPES (CHORALE_INT64_INT32 + 1)

bool reference_takes(chorale_type type, chorale_op op);

/* The bits of the scale that the reductions below apply to an input or a rank. */
uint64_t reference_scale(chorale_type type, int input);

/* Writes elements first .. first + count - 1 of the pseudo-random sequence that `seed` names. They
 * are finite, and sized so that combining up to 64 sequences with `op` gives varied results that
 * show the order of the operations. */
void reference_fill(chorale_type type, chorale_op op, uint64_t seed, size_t first, size_t count,
                    void *out);

/* The same, mixed with NaNs, infinities, signed zeros, subnormals and extremes. */
void reference_fill_edges(chorale_type type, chorale_op op, uint64_t seed, size_t first,
                          size_t count, void *out);

/* The result that allreduce must give. `node_of` labels each rank's node with any int; NULL means
 * one node.
 *
 * Nodes are ordered by their lowest rank. The first level reduces each node's ranks in order,
 * unless there are several nodes and each has one rank. While n > 1 results remain, they are cut
 * into g = ceil(n / 8) groups, and group i reduces results [i * n / g, (i + 1) * n / g). Every
 * level narrows to `type`. An average is divided in the first level for fp8, fp16 and bf16, and in
 * the last for other types. A non-commutative function has one level, whatever the nodes. */
void reference_reduce(chorale_type type, chorale_op op, const void *const *inputs,
                      const int *node_of, int ranks, size_t count, void *out);

/* The result of a scan that covers so many inputs. It reduces them in order, and narrows after
 * every 31 and at the end. */
void reference_scan(chorale_type type, chorale_op op, const void *const *inputs, int input_count,
                    size_t count, void *out);

/* One level alone: reduces the inputs in order, divides unless `divisor` is 0, and narrows. */
void reference_reduce_level(chorale_type type, chorale_op op, uint32_t divisor,
                            const void *const *inputs, int input_count, size_t count, void *out);

/* Counts the elements whose bits differ, except in a pair's padding. Any NaN outside a pair equals
 * any NaN. If there is one, and `first` is not NULL, *first is the lowest such index. */
size_t reference_differences(chorale_type type, const void *got, const void *want, size_t count,
                             size_t *first);

size_t reference_type_bytes(chorale_type type);
size_t reference_type_alignment(chorale_type type);

/* Between the bits of a floating-point type and their value. Encoding rounds as narrowing does. */
double reference_decode(chorale_type type, uint64_t bits);
uint64_t reference_encode(chorale_type type, double value);

#ifdef __cplusplus
}
#endif

#endif
