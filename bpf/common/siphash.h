// SPDX-License-Identifier: GPL-2.0-only OR MIT
// SipHash-2-4 (Aumasson and Bernstein) over whole 64-bit words, which is all that packets need.
#pragma once

#include "common/kernel.h"

static __always_inline __u64 rotate(__u64 word, int bits) {
    return word << bits | word >> (64 - bits);
}

static __always_inline void sip_round(__u64 v[4]) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static __always_inline void sip_absorb(__u64 v[4], __u64 word) {
    v[3] ^= word;
    sip_round(v);
    sip_round(v);
    v[0] ^= word;
}

static __always_inline void sip_start(__u64 v[4], __u64 key0, __u64 key1) {
    v[0] = key0 ^ 0x736f6d6570736575;
    v[1] = key1 ^ 0x646f72616e646f6d;
    v[2] = key0 ^ 0x6c7967656e657261;
    v[3] = key1 ^ 0x7465646279746573;
}

static __always_inline __u64 sip_finish(__u64 v[4], __u64 count) {
    sip_absorb(v, count * 8 << 56);
    v[2] ^= 0xff;
    for (int i = 0; i < 4; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
