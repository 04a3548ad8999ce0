//! The kernel's record of a socket, in the terms that saved text is read into.

use std::time::Instant;

use safetimer_kernel::sock_diag;

use super::Sample;
use crate::Connection;
use crate::sockets::{Info, Memory, Socket, State, Timer, TimerKind};

/// The numbers are those of `net/tcp_states.h`.
pub fn state(raw: &sock_diag::Socket) -> State {
    match raw.state {
        1 => State::Open,
        4 | 5 | 9 | 11 => State::Closing,
        2 => State::SynSent,
        3 | 12 => State::SynReceived,
        8 => State::CloseWait,
        10 => State::Listen,
        _ => State::Passing,
    }
}

impl From<sock_diag::Socket> for Sample {
    fn from(raw: sock_diag::Socket) -> Self {
        let millis = |value: u32| f64::from(value) / 1e3;
        let micros = |value: u64| value as f64 / 1e6;
        let kind = match raw.timer {
            1 => Some(TimerKind::Retransmit),
            2 => Some(TimerKind::KeepAlive),
            4 => Some(TimerKind::Persist),
            _ => None,
        };
        let [
            received,
            receive_buffer,
            in_device_queue,
            send_buffer,
            _,
            write_queue,
        ] = raw.memory.map(u64::from);
        let info = raw.info;
        let socket = Socket {
            connection: Connection::between(raw.id.local(), raw.id.remote()),
            state: state(&raw),
            receive_queue: raw.rqueue.into(),
            send_queue: Some(raw.wqueue.into()),
            timer: kind.map(|kind| Timer {
                kind,
                left: millis(raw.expires),
                tries: raw.retrans.into(),
            }),
            memory: Some(Memory {
                received,
                receive_buffer,
                in_device_queue,
                send_buffer,
                write_queue,
                ..Memory::default()
            }),
            info: Some(Info {
                rto: micros(info.rto.into()),
                rtt: micros(info.rtt.into()),
                backoff: info.backoff.into(),
                mss: info.snd_mss.into(),
                unacked: info.unacked.into(),
                sacked: info.sacked.into(),
                lost: info.lost.into(),
                resent_in_flight: info.retrans.into(),
                resent: info.total_retrans.into(),
                data_segments_out: info.data_segs_out.into(),
                bytes_acked: info.bytes_acked,
                bytes_received: info.bytes_received,
                last_send: millis(info.last_data_sent),
                last_receive: millis(info.last_data_recv),
                last_ack: millis(info.last_ack_recv),
                busy: micros(info.busy_time),
                window_limited: micros(info.rwnd_limited),
                peer_window: info.snd_wnd.map(u64::from),
                ..Info::default()
            }),
            process: None,
            gate: None,
            unresolved: false,
        };
        Self {
            raw,
            socket,
            time: Instant::now(),
        }
    }
}
