// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The few kernel types that the programs read. The loader finds each field's real offset.
#pragma once

typedef unsigned char __u8;
typedef unsigned short __u16;
typedef unsigned int __u32;
typedef unsigned long long __u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64;
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;
typedef _Bool bool;
enum { false, true };

enum { BPF_ANY = 0, BPF_NOEXIST = 1, BPF_F_NO_PREALLOC = 1, BPF_F_MMAPABLE = 1 << 10 };

enum bpf_map_type {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_HASH_OF_MAPS = 13,
    BPF_MAP_TYPE_RINGBUF = 27,
    BPF_MAP_TYPE_TASK_STORAGE = 29,
};

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>

#define RELOCATED __attribute__((preserve_access_index))

struct net {
    __u64 net_cookie;
} RELOCATED;

typedef struct {
    struct net *net;
} RELOCATED possible_net_t;

typedef struct {
    int counter;
} RELOCATED atomic_t;

enum { LINK_STATE_START = 1 << 0, LINK_STATE_PRESENT = 1 << 1, LINK_STATE_NOCARRIER = 1 << 2 };
enum { QUEUE_STOPPED_BY_DRIVER = 1 << 0 };
enum { FEATURE_GRO = 1 << 14 };

struct netdev_queue {
    unsigned long state;
} RELOCATED;

struct net_device {
    int ifindex;
    unsigned long state;
    __u64 features;
    struct netdev_queue *_tx;
    unsigned int real_num_rx_queues;
    atomic_t carrier_down_count;
    possible_net_t nd_net;
} RELOCATED;

struct napi_struct {
    struct net_device *dev;
} RELOCATED;

struct sk_buff {
    struct net_device *dev;
    unsigned int len;
    unsigned int data_len;
    __u16 queue_mapping;
    __u32 priority;
    unsigned int napi_id;
    __be16 protocol;
    __u16 mac_header;
    unsigned char *head;
    unsigned char *data;
} RELOCATED;

// The first fields of the context that tc gives a program.
struct __sk_buff {
    __u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto;
    __u32 priority, ingress_ifindex, ifindex, tc_index, cb[5], hash, tc_classid, data, data_end;
    __u32 napi_id, of_sockets[13], data_meta;
    __u64 flow_keys, tstamp;
    __u32 wire_len, gso_segs;
    __u64 sk;
    __u32 gso_size;
};

// Both tcx and cls_bpf take these. The first leaves the packet to the programs that follow.
enum { TC_NEXT = -1, TC_DROP = 2 };

#define READ_ONCE(x) (*(volatile typeof(x) *)&(x))

#define MAP(name, kind, key_type, value_type, entries)                                             \
    struct {                                                                                       \
        __uint(type, kind);                                                                        \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
        __uint(max_entries, entries);                                                              \
    } name SEC(".maps")

#define RING(name, bytes)                                                                          \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_RINGBUF);                                                        \
        __uint(max_entries, bytes);                                                                \
    } name SEC(".maps")

// Of an array that has one element.
static __always_inline void *only_value(void *map) {
    __u32 zero = 0;
    return bpf_map_lookup_elem(map, &zero);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
