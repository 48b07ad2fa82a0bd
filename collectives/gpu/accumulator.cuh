/* Reduces vectors of packed elements in a kernel, under the contract in
 * collectives/plan/arith.h. */
#ifndef COLLECTIVES_GPU_ACCUMULATOR_CUH
#define COLLECTIVES_GPU_ACCUMULATOR_CUH

#include <chorale/device/detail/vector.cuh>
#include <type_traits>

#include "collectives/gpu/operands.h"
#include "collectives/plan/arith.h"
#include "lib/names.h"

/* A format says how an element is stored, and how it is combined. */
template <typename T>
struct integer_format {
    using stored = T;
    using wide = std::conditional_t<sizeof(T) == 8, T,
                                    std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>>;
    using wrapping = std::make_unsigned_t<wide>;

    static __device__ __forceinline__ wide widen(stored a) { return a; }
    static __device__ __forceinline__ stored narrow(wide a) { return static_cast<stored>(a); }
    static __device__ __forceinline__ wide sum(wrapping a, wrapping b) { return a + b; }
    static __device__ __forceinline__ wide product(wrapping a, wrapping b) { return a * b; }
    static __device__ __forceinline__ wide minimum(wide a, wide b) { return a < b ? a : b; }
    static __device__ __forceinline__ wide maximum(wide a, wide b) { return a < b ? b : a; }
    static __device__ __noinline__ wide divide(wide a, uint32_t n)
    {
        return widen(narrow(a)) / static_cast<wide>(n);
    }
};

template <typename T>
struct float_format {
    using stored = T;
    using wide = T;

    static __device__ __forceinline__ wide widen(stored a) { return a; }
    static __device__ __forceinline__ stored narrow(wide a) { return a; }
    static __device__ __forceinline__ wide sum(wide a, wide b) { return a + b; }
    static __device__ __forceinline__ wide product(wide a, wide b) { return a * b; }
    static __device__ __forceinline__ float minimum(float a, float b) { return f32_min(a, b); }
    static __device__ __forceinline__ float maximum(float a, float b) { return f32_max(a, b); }
    static __device__ __forceinline__ double minimum(double a, double b) { return f64_min(a, b); }
    static __device__ __forceinline__ double maximum(double a, double b) { return f64_max(a, b); }
    static __device__ __noinline__ wide divide(wide a, uint32_t n)
    {
        return a / static_cast<wide>(n);
    }
};

template <typename T, float (*Widen)(T), T (*Narrow)(float)>
struct narrow_format : float_format<float> {
    using stored = T;

    static __device__ __forceinline__ float widen(stored a) { return Widen(a); }
    static __device__ __forceinline__ stored narrow(float a) { return Narrow(a); }
};

using f16_format = narrow_format<uint16_t, f16_widen, f16_narrow>;
using bf16_format = narrow_format<uint16_t, bf16_widen, bf16_narrow>;

/* Calls `body` with a value of the type's format. */
template <typename Body>
__device__ __forceinline__ void with_format(uint32_t type, Body body)
{
    switch (type) {
    case CHORALE_INT8:
        return body(integer_format<int8_t>());
    case CHORALE_UINT8:
        return body(integer_format<uint8_t>());
    case CHORALE_INT16:
        return body(integer_format<int16_t>());
    case CHORALE_UINT16:
        return body(integer_format<uint16_t>());
    case CHORALE_INT32:
        return body(integer_format<int32_t>());
    case CHORALE_UINT32:
        return body(integer_format<uint32_t>());
    case CHORALE_INT64:
        return body(integer_format<int64_t>());
    case CHORALE_UINT64:
        return body(integer_format<uint64_t>());
    case CHORALE_FLOAT16:
        return body(f16_format());
    case CHORALE_FLOAT32:
        return body(float_format<float>());
    case CHORALE_FLOAT64:
        return body(float_format<double>());
    case CHORALE_BFLOAT16:
        return body(bf16_format());
    case CHORALE_FLOAT8_E4M3:
        return body(narrow_format<uint8_t, e4m3_widen, e4m3_narrow>());
    default:
        return body(narrow_format<uint8_t, e5m2_widen, e5m2_narrow>());
    }
}

/* with_format() for only float32, bfloat16 and float16. */
template <typename Body>
__device__ __forceinline__ void with_common_format(uint32_t type, Body body)
{
    if (type == CHORALE_FLOAT32)
        body(float_format<float>());
    else if (type == CHORALE_BFLOAT16)
        body(bf16_format());
    else
        body(f16_format());
}

/* with_format() for only the types that accumulate in float32. */
template <typename Body>
__device__ __forceinline__ void with_widening_format(uint32_t type, Body body)
{
    with_format(type, [&](auto format) {
        if constexpr (std::is_same_v<typename decltype(format)::wide, float>)
            body(format);
    });
}

template <typename Format>
constexpr bool takes_bitwise_ops = std::is_same_v<Format, integer_format<uint32_t>> ||
                                   std::is_same_v<Format, integer_format<uint8_t>>;

/* Calls `body` with the operator as a constant, so that its loops have no branch on the
 * operator. */
template <typename Format, typename Body>
__device__ __forceinline__ void with_op(uint32_t op, Body body)
{
    if (op == CHORALE_SUM || op == CHORALE_AVG)
        body(CHORALE_SUM);
    else if (op == CHORALE_MAX)
        body(CHORALE_MAX);
    else if (op == CHORALE_MIN)
        body(CHORALE_MIN);
    else if (op == OP_PREMUL_SUM)
        body(OP_PREMUL_SUM);
    else if (!takes_bitwise_ops<Format> || op == CHORALE_PROD)
        body(CHORALE_PROD);
    else if (op == CHORALE_BAND)
        body(CHORALE_BAND);
    else if (op == CHORALE_BOR)
        body(CHORALE_BOR);
    else
        body(CHORALE_BXOR);
}

/* The bits of this rank's factor in a pre-multiplied sum. */
__device__ __forceinline__ uint64_t load_scale(const operands &operands)
{
    if (!operands.scale.address)
        return operands.scale.bits;
    uint64_t bits = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < operands.element_bytes; i++)
        bits |= uint64_t{static_cast<const uint8_t *>(operands.scale.address)[i]} << 8 * i;
    return bits;
}

/* A running reduction in the format's wide type. `Packed` is any plain type that holds whole
 * elements, such as uint2 or an array of uint4. */
template <typename Format, typename Packed>
class accumulator
{
  public:
    /* `scale` is the bits of an element, and is read only for a pre-multiplied sum. */
    __device__ __forceinline__ void start(uint32_t op, const Packed &packed, const uint64_t &scale)
    {
        combine(packed, [](wide, wide b) { return b; });
        if (op != OP_PREMUL_SUM)
            return;
        wide factor = widen_scale(scale);
#pragma unroll
        for (wide &value : values)
            value = Format::product(value, factor);
    }

    __device__ __forceinline__ void add(uint32_t op, const Packed &packed, const uint64_t &scale)
    {
        with_op<Format>(op, [&](uint32_t known_op) {
            wide factor = known_op == OP_PREMUL_SUM ? widen_scale(scale) : wide();
            combine(packed, [=](wide a, wide b) { return apply(known_op, a, b, factor); });
        });
    }

    /* Divides unless `divisor` is 0, and rounds. */
    __device__ __forceinline__ void finish(uint32_t divisor, Packed &packed)
    {
        if (divisor)
            divide(divisor);
        stored elements[count];
#pragma unroll
        for (int i = 0; i < count; i++)
            elements[i] = Format::narrow(values[i]);
        memcpy(&packed, elements, sizeof packed);
    }

  private:
    using stored = typename Format::stored;
    using wide = typename Format::wide;
    static constexpr int count = sizeof(Packed) / sizeof(stored);

    /* A power of two has an exact inverse, so a product gives the quotient's bits. */
    __device__ __forceinline__ void divide(uint32_t divisor)
    {
        if (std::is_floating_point_v<wide> && __popc(divisor) == 1) {
            const wide inverse = Format::divide(1, divisor);
#pragma unroll
            for (wide &value : values)
                value = Format::product(value, inverse);
            return;
        }
#pragma unroll
        for (wide &value : values)
            value = Format::divide(value, divisor);
    }

    static __device__ __forceinline__ wide widen_scale(uint64_t bits)
    {
        stored element;
        memcpy(&element, &bits, sizeof element);
        return Format::widen(element);
    }

    static __device__ __forceinline__ wide apply(uint32_t op, wide a, wide b, wide factor)
    {
        if constexpr (takes_bitwise_ops<Format>) {
            if (op >= CHORALE_BAND && op <= CHORALE_BXOR)
                return op == CHORALE_BAND ? a & b : op == CHORALE_BOR ? a | b : a ^ b;
        }
        return op == CHORALE_SUM     ? Format::sum(a, b)
               : op == CHORALE_MAX   ? Format::maximum(a, b)
               : op == CHORALE_MIN   ? Format::minimum(a, b)
               : op == OP_PREMUL_SUM ? Format::sum(a, Format::product(b, factor))
                                     : Format::product(a, b);
    }

    template <typename Op>
    __device__ __forceinline__ void combine(const Packed &packed, Op op)
    {
        stored elements[count];
        memcpy(elements, &packed, sizeof packed);
#pragma unroll
        for (int i = 0; i < count; i++)
            values[i] = op(values[i], Format::widen(elements[i]));
    }

    wide values[count] = {};
};

#endif
