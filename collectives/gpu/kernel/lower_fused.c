/* Lowers a fusion to the arguments of fused.cu. */
#include "collectives/gpu/kernel/lower.h"

bool lower_to_fused(const struct inbox_layout *layout, const struct call *calls,
                    const struct fusion *fusion, struct fused_args *args)
{
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    bool are_common = true;
    args->packets_offset = layout->packets_offset;
    args->count = fusion->count;
    args->share_pairs = inbox_packet_payload_bytes(layout) / PACKET_UNIT_BYTES / 2;
    for (uint32_t i = 0; i < fusion->count; i++) {
        const struct fusion_member *member = &fusion->members[i];
        const struct single_hop *hop = &member->hop;
        const struct operands operands = operands_of(&calls[i], args->job.size);
        args->calls[i] =
            (struct fused_call){.hop = *hop,
                                .tag = (uint32_t)operands.signature.tag,
                                .share_bytes = member->share_bytes,
                                .own_workers = member->own_workers,
                                .own_rows = fusion_rows(member, member->splits_alone),
                                .splits_alone = member->splits_alone,
                                .element_shift = (uint8_t)__builtin_ctz(operands.element_bytes),
                                .vector_type = operands.vector_type,
                                .op = operands.op};
        args->first_rows[i + 1] = args->first_rows[i] + fusion_rows(member, member->share_bytes);
        args->has_shares |= member->share_bytes;
        are_common &= (!hop->reduces || operands_are_common_sum(&operands)) &&
                      ((uintptr_t)hop->input | (uintptr_t)hop->output | hop->part_bytes) %
                              PACKET_UNIT_BYTES ==
                          0;
        const uint64_t words[] = {operands.signature.count, operands.signature.tag,
                                  member->share_bytes};
        for (size_t k = 0; k < LENGTH(words); k++)
            args->digest = ((args->digest ^ args->digest >> 32) + words[k] + 1) * odd;
    }
    return are_common;
}
