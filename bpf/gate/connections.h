// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Tells the agent of the TCP connections that a holder opens and closes on its addresses, so that
// its successor can reset them. Going by packets also covers those that NAT leads to a container.
#pragma once

#include "gate/outgoing.h"

enum { TCP_FIN = 1, TCP_SYN = 2, TCP_RST = 4 };

enum { BARE_HEADER_WORDS = 5 };

struct segment {
    __u64 holder; // The token of its record.
    struct address local;
    struct address remote;
    __u16 local_port;
    __u16 remote_port;
    __u16 flags;
    __u16 listed; // Whether the kernel has a socket or a NAT entry for it.
};

RING(safetimer_conns, 1 << 19);
const struct segment *segment_type;

// For a packet that leaves. If the ring is full, the agent's next census makes up for it.
static __always_inline void note_connection(const struct outgoing *out,
                                            const struct network *network, __u64 holder) {
    __u16 header[7];
    if (network->next != NEXT_TCP || !read_bytes(out, network->payload, header, sizeof(header)))
        return;
    __u16 flags = bpf_ntohs(header[6]) & (TCP_FIN | TCP_SYN | TCP_RST);
    // A real SYN has options. One without is the agent's own, to a client of the last holder.
    if (!flags || (flags == TCP_SYN && bpf_ntohs(header[6]) >> 12 == BARE_HEADER_WORDS))
        return;
    struct segment segment = {
        .holder = holder,
        .local = network->source,
        .remote = network->destination,
        .local_port = bpf_ntohs(header[0]),
        .remote_port = bpf_ntohs(header[1]),
        .flags = flags,
        .listed = out->local || rewriting_of(out->origin),
    };
    bpf_ringbuf_output(&safetimer_conns, &segment, sizeof(segment), 0);
}
