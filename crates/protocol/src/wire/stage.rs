//! Where a host stands in a change of the configuration.

use safetimer_safety::quorum::{Force, ForceStage, GenerationId, Position, Word};

use super::bytes::{Reader, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Its `left` is not sent.
    pub word: Word,
    /// That of its file.
    pub file: GenerationId,
    /// Whether it has run for long enough to grant slots.
    pub warm: bool,
}

const STAGES: [ForceStage; 4] = [
    ForceStage::Alone,
    ForceStage::Joint,
    ForceStage::Closed,
    ForceStage::Over,
];

impl Stage {
    pub(super) fn encode(&self, asks: bool, out: &mut Writer<'_>) -> Option<()> {
        let (word, position) = (self.word, self.word.position);
        let (base, next, force) = (position.base, position.next, position.force);
        for id in [Some(self.file), base, next] {
            let (number, digest) = id.map_or((0, 0), |it| (it.number, it.digest));
            out.put_all(&[&digest.to_le_bytes(), &number.to_le_bytes()])?;
        }
        let words = [word.highest, force.stamp, force.survivor].map(u64::to_le_bytes);
        let flags = [asks, word.whole, position.closed, self.warm];
        let flags = (flags.iter().rev()).fold(0, |bits, it| bits << 1 | u8::from(*it));
        out.put_all(&[words.as_flattened(), &[force.stage as u8, flags]])
    }

    pub(super) fn decode(body: &mut Reader<'_>) -> Option<(bool, Self)> {
        let mut id = || {
            let (digest, number) = (body.u64()?, body.u32()?);
            Some((digest != 0).then_some(GenerationId { number, digest }))
        };
        let (file, base, next) = (id()??, id()?, id()?);
        let (highest, stamp, survivor) = (body.u64()?, body.u64()?, body.u64()?);
        let (stage, flags) = (*STAGES.get(usize::from(body.u8()?))?, body.u8()?);
        let [asks, whole, closed, warm] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
        let position = Position {
            base,
            next,
            closed,
            force: Force {
                stamp,
                stage,
                survivor,
            },
            ..Position::default()
        };
        let word = Word {
            position,
            whole,
            highest,
        };
        Some((asks, Self { word, file, warm }))
    }
}
