//! The eBPF voter by itself, beside the slots that the simulator uses.

use std::time::Duration;

use anyhow::Result;
use safetimer_agent::config::Config;
use safetimer_kernel::clock;
use safetimer_kernel::hooks::Settings;
use safetimer_kernel::voter::Voter;
use safetimer_lab::{Family, now};
use safetimer_protocol::wire::{Builder, Entry, Header, Kind, Op, Packet, SlotKey};
use safetimer_protocol::{Cause, HostIndex, Slots};

use super::*;

const HOLD: Duration = Duration::from_millis(24);

/// The kernel reads its own clock, so each answer must lie between the model's for the readings
/// before and after it. A request near the end of a hold, where the two differ, is not made.
#[test]
fn the_kernel_answers_as_the_model_does() -> Result<()> {
    let lab = Cluster::configure_with(three(), "quorum", Duration::from_millis(20))?;
    let config = Config::load(&lab.host("b").config_path())?;
    let (key, addresses) = (config.read_key()?, config.addresses());
    let cluster = config.cluster(key.clone(), HostIndex(1));
    assert_eq!(cluster.timing.hold(), HOLD);
    let settings = Settings {
        cluster: &cluster,
        addresses: &addresses,
        port: PORT,
        session: 1,
    };
    let voter = lab.host("b").enter(|| Voter::load(&settings))?;
    let lost_at = lab.host("b").enter(|| voter.begin(Duration::ZERO))?;
    // One stamps early and reads late, which overstates every silence. The other understates it.
    let (mut early, mut late) = (
        Slots::new(cluster.clone(), lost_at),
        Slots::new(cluster.clone(), lost_at),
    );

    let mut header = Header::template(&config.cluster(key.clone(), HostIndex(0)), 2);
    let (mut random, mut compared, mut outcomes) = (fastrand::Rng::with_seed(7), 0, [0; 4]);
    let mut slot = 0;
    for _ in 0..1500 {
        std::thread::sleep(HOLD * u32::from(random.u8(..40) == 0));
        let (key_of_slot, id) = (SlotKey(slot), random.u64(0..4));
        let asked = match random.u8(..8) {
            0 => Entry::release(key_of_slot, id, Cause::Exited),
            1 => Entry::ask(Op::Peek, key_of_slot, id),
            _ => Entry::ask(Op::Take, key_of_slot, id),
        };
        header.kind = [Kind::Question, Kind::Renewal][usize::from(random.u8(..6) > 0)];
        header.sequence += u64::from(random.u8(..6) > 0);
        let mut builder = Builder::default();
        assert!(builder.push_entries(&[Entry { cookie: 9, ..asked }], &[]));
        let packet = builder.finish(&header, &key);

        let (before, mut answer) = (clock::now(), Vec::new());
        voter.submit(addresses[0], packet, |bytes| answer = bytes.to_vec());
        let (after, packet) = (clock::now(), Packet::decode(packet, &key)?);
        let entry = |bytes: &[u8]| {
            Packet::decode(bytes, &key)
                .unwrap()
                .entries()
                .next()
                .unwrap()
        };
        let most = entry(&early.clone().answer(after, &packet).0);
        let least = entry(&late.clone().answer(before, &packet).0);
        let model = early.answer(before, &packet).0;
        late.answer(after, &packet);

        let timeless = |entry| Entry {
            silence: Duration::ZERO,
            others: Duration::ZERO,
            ..entry
        };
        if timeless(most) != timeless(least) {
            slot += 1;
            continue;
        }
        let got = entry(&answer);
        assert_eq!(
            Packet::decode(&answer, &key)?.header,
            Packet::decode(&model, &key)?.header
        );
        assert_eq!(timeless(got), timeless(most), "{asked:?}");
        assert!(
            (least.silence..=most.silence).contains(&got.silence),
            "{got:?} {most:?}"
        );
        assert!(
            (least.others..=most.others).contains(&got.others),
            "{got:?} {most:?}"
        );
        compared += 1;
        outcomes[usize::from(got.granted) + 2 * usize::from(got.released.is_some())] += 1;
    }
    assert!(
        compared > 1000 && outcomes[..3].iter().all(|count| *count > 10),
        "{outcomes:?}"
    );
    Ok(())
}

#[test]
fn acknowledgements_have_good_checksums() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let cluster = Cluster::quorum_on(three().family(family))?;
        let _runs = contenders(&cluster, &["a"])?;
        let since = now();
        let is_ack = |frame: &safetimer_lab::Frame| {
            let packet = frame.packet().filter(|it| it.source.port() == PORT);
            frame.time > since && packet.is_some_and(|it| it.payload[5] == Kind::Ack as u8)
        };
        let ack = cluster.wire.wait_for(is_ack, PATIENCE)?;
        let (packet, mac) = (ack.packet().unwrap(), cluster.host("a").mac());
        let rebuilt = safetimer_lab::udp_frame(
            (mac, packet.source),
            (mac, packet.destination),
            packet.payload,
        )?;
        let udp = |frame: &[u8]| frame[frame.len() - packet.payload.len() - 8..].to_vec();
        assert_eq!(udp(&ack.bytes), udp(&rebuilt));
    }
    Ok(())
}
