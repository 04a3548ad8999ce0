//! Connects that fail.

use super::{View, length};
use crate::capture::SECOND;
use crate::words::count;
use crate::{Cause, Fault, Finding, advice};

impl View<'_> {
    pub(super) fn opening(&self) -> Option<Finding> {
        let (side, other) = (
            &self.flow.sides[self.index],
            &self.flow.sides[1 - self.index],
        );
        let opening = side.opening;
        opening.sequence?;
        let took = length(opening.last - opening.first);
        let sent = format!("sent {} in {took}", count(opening.repeats + 1, "time"));
        let connected = side.answered_in.is_some() || side.stream.packets > opening.repeats + 1;
        let refused = !connected && self.flow.reset.is_some_and(|(_, by)| by != self.index);
        let failing = |fault, summary: &str| Finding::new(Cause::ConnectFailing, fault, summary);
        let rejection = self.rejection(Cause::ConnectFailing, opening.first);
        let finding = match opening.is_reply {
            false if !connected && rejection.is_some() => rejection?.because(format!("The SYN was {}.", if opening.repeats > 0 { &sent } else { "sent once" })),
            true if opening.ignored > 1 => {
                let summary = "The server ignores the handshake's last step, as it does when its accept queue is full.";
                Finding::new(Cause::AcceptQueueFull, Fault::Application, summary)
                    .because(format!("The SYN-ACK was {sent}, though the client had acknowledged it."))
                    .advise(advice::ACCEPT)
            }
            true if opening.repeats > 1 => failing(Fault::Network, "The client never answers the server's SYN-ACK.")
                .kind("reply-lost")
                .because(format!("The SYN-ACK was {sent}."))
                .advise(advice::RETURN_PATH),
            false if refused => failing(Fault::Peer, "The peer refuses the connect.")
                .kind("refused")
                .because(format!("The SYN was answered with a reset, and was {}.", if opening.repeats > 0 { &sent } else { "sent once" }))
                .advise("Nothing listens on that port, or a firewall rejects it. Check the address, and that the service is running."),
            false if opening.repeats > 0 && other.opening.sequence.is_some() && other.opening.first < opening.last - SECOND / 10 => {
                failing(Fault::Network, advice::REPLY_LOST_SUMMARY)
                    .kind("reply-lost")
                    .because(format!("The SYN was {sent}, though a SYN-ACK had passed this point."))
                    .advise(advice::RETURN_PATH)
            }
            false if opening.repeats > 0 => failing(Fault::Network, advice::CONNECT_SUMMARY)
                .kind(if connected { "delayed" } else { "unanswered" })
                .because(format!("The SYN was {sent}{}.", if connected { " before one got through" } else { ", with no answer" }))
                .advise(advice::CONNECT),
            _ => return None,
        };
        let finding = finding
            .because(self.began(opening.first))
            .figure("retries", opening.repeats);
        Some(self.place(finding, &[(opening.first, opening.last)]))
    }
}
