use anyhow::Result;
use safetimer_lab::{Family, Lab, udp_frame};

use crate::*;

const CARRIER: &str = "cat /sys/class/net/eth0/carrier";

#[test]
fn unplugging_drops_the_carrier_and_isolating_does_not() -> Result<()> {
    for family in [Family::V4, Family::V6] {
        let lab = Lab::builder().family(family).build()?;
        let (a, b) = (lab.host("a"), lab.host("b"));
        assert!(reaches(a, b, LONG)?);

        b.isolate()?;
        assert_eq!(run(b, CARRIER)?, "1");
        assert!(!reaches(a, b, QUIET)? && !reaches(b, a, QUIET)?);
        assert!(!reaches(b, lab.switch(), QUIET)?);
        b.rejoin()?;
        assert!(reaches(a, b, LONG)? && reaches(b, a, LONG)?);

        b.unplug()?;
        assert_eq!(run(b, CARRIER)?, "0");
        assert!(!reaches(a, b, QUIET)?);
        b.plug()?;
        assert_eq!(run(b, CARRIER)?, "1");
        assert!(reaches(a, b, LONG)? && reaches(b, lab.switch(), LONG)?);
    }
    Ok(())
}

#[test]
fn a_crash_is_silent_where_a_kill_is_not() -> Result<()> {
    let lab = Lab::builder().build()?;
    let (a, b, wire) = (lab.host("a"), lab.host("b"), lab.wire()?);
    let listener = b.enter(|| Ok(std::net::TcpListener::bind((b.address(), 7000))?))?;
    let script = format!(
        "exec 3<>/dev/tcp/{}/7000; echo connected; sleep 60",
        b.address()
    );

    for crash in [false, true] {
        let client = a.spawn(Command::new("bash").args(["-c", &script]))?;
        client.wait_for_line(|line| line.text == "connected", LONG)?;
        let (connection, _) = listener.accept()?;
        if crash {
            let cut = a.crash()?;
            connection.set_read_timeout(Some(QUIET))?;
            assert!(connection.peek(&mut [0]).is_err());
            assert!(
                wire.frames()?
                    .iter()
                    .all(|frame| frame.host != "a" || frame.time < cut)
            );
        } else {
            a.kill_all()?;
            connection.set_read_timeout(Some(LONG))?;
            assert_eq!(connection.peek(&mut [0])?, 0);
        }
        assert!(!client.wait(LONG)?.success());
    }
    a.revive()?;
    assert!(reaches(a, b, LONG)?);
    assert_eq!(run(a, "echo back")?, "back");
    Ok(())
}

#[test]
fn sends_succeed_while_egress_is_delayed_or_dropped() -> Result<()> {
    let lab = Lab::builder().build()?;
    let (a, b) = (lab.host("a"), lab.host("b"));
    let (sender, raw, receiver) = (udp(a)?, Raw::open(a, "eth0")?, udp(b)?);
    let to = receiver.local_addr()?;
    let frame = udp_frame((a.mac(), sender.local_addr()?), (b.mac(), to), b"raw")?;

    for (delay, delivered) in [(true, 40), (false, 0)] {
        assert!(reaches(a, b, LONG)?);
        let fault = if delay {
            a.delay_egress()?
        } else {
            a.drop_egress()?
        };
        for _ in 0..20 {
            sender.send_to(&[0; 1400], to)?;
            raw.send(&frame)?;
        }
        assert_eq!(receive(&receiver, 3 * QUIET), None);
        fault.release()?;
        assert!((0..delivered).all(|_| receive(&receiver, LONG).is_some()));
        assert_eq!(receive(&receiver, QUIET), None);
    }
    assert!(reaches(a, b, LONG)?);
    Ok(())
}
