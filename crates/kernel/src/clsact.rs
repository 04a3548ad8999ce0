//! Filters at the first priority of a link's clsact qdisc, for kernels before 6.6, which lack tcx.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpfOption as Bpf, TcHandle, TcMessage, TcOption,
    TcU32OptionFlags,
};

use crate::netlink::route_request as request;

const FIRST_PRIORITY: u32 = 1;

/// One direction of one link.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    link: u32,
    minor: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct Attached {
    /// Zero for a filter that is not eBPF.
    pub program: u32,
    pub handle: u32,
}

impl Side {
    pub fn ingress(link: u32) -> Self {
        let minor = TcHandle::MIN_INGRESS;
        Self { link, minor }
    }

    pub fn egress(link: u32) -> Self {
        let minor = TcHandle::MIN_EGRESS;
        Self { link, minor }
    }

    /// Replaces the filter that has this handle. With zero, it adds one, which runs first.
    pub fn attach(self, handle: u32, program: BorrowedFd<'_>, name: &str) -> io::Result<()> {
        let mut qdisc = TcMessage::with_index(self.link as i32);
        qdisc.header.parent = TcHandle::CLSACT;
        qdisc.header.handle.major = TcHandle::CLSACT.major;
        qdisc.attributes = vec![TcAttribute::Kind("clsact".into())];
        let created = request(Message::NewQueueDiscipline(qdisc), NLM_F_CREATE);
        // That fails on an `ingress` qdisc, which takes any filter and runs it on ingress.
        if self.minor == TcHandle::MIN_EGRESS {
            created?;
        }

        let mut filter = self.filter(handle);
        let options = [
            Bpf::ProgFd(program.as_raw_fd() as u32),
            Bpf::ProgName(name.into()),
            Bpf::Flags(TcBpfFlags::DirectAction),
            Bpf::FlagsGeneric(TcU32OptionFlags::SkipHw),
        ];
        (filter.attributes).push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
        request(Message::NewTrafficFilter(filter), NLM_F_CREATE).map(drop)
    }

    /// The qdisc stays, because others may have come to use it.
    pub fn detach(self, handle: u32) -> io::Result<()> {
        request(Message::DelTrafficFilter(self.filter(handle)), 0).map(drop)
    }

    /// In the order in which they run.
    pub fn list(self) -> io::Result<Vec<Attached>> {
        let attached = |reply| {
            let Message::NewTrafficFilter(filter) = reply else {
                return None;
            };
            let options = filter.attributes.iter().find_map(|found| match found {
                TcAttribute::Options(options) => Some(options),
                _ => None,
            });
            let program = options?.iter().find_map(|found| match found {
                TcOption::Bpf(Bpf::ProgId(id)) => Some(*id),
                _ => None,
            });
            let (program, handle) = (program.unwrap_or(0), filter.header.handle.into());
            Some(Attached { program, handle })
        };
        let replies = request(Message::GetTrafficFilter(self.filter(0)), NLM_F_DUMP)?;
        Ok(replies.into_iter().filter_map(attached).collect())
    }

    fn filter(self, handle: u32) -> TcMessage {
        let mut filter = TcMessage::with_index(self.link as i32);
        filter.header.handle = handle.into();
        filter.header.parent = TcHandle {
            major: TcHandle::CLSACT.major,
            minor: self.minor,
        };
        filter.header.info = FIRST_PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
        filter.attributes = vec![TcAttribute::Kind("bpf".into()), TcAttribute::Chain(0)];
        filter
    }
}
