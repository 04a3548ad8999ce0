//! The points of a time-sequence plot, thinned as they come so that their number is bounded.

use super::{Time, seconds};
use crate::{Mark, Point};

const MAX_POINTS: usize = 256;
/// The packets on both sides of a longer pause give the plot its shape.
const PAUSE: Time = 100_000;

#[derive(Default)]
struct Thinned {
    points: Vec<Point>,
    offered: u64,
    halvings: u32,
}

impl Thinned {
    fn offer(&mut self, point: Point) {
        if self.offered.trailing_zeros() >= self.halvings {
            self.points.push(point);
        }
        self.offered += 1;
        if self.points.len() > MAX_POINTS {
            self.points = self.points.iter().step_by(2).copied().collect();
            self.halvings += 1;
        }
    }
}

#[derive(Default)]
pub struct Trace {
    routine: Thinned,
    notable: Thinned,
    /// The newest point of each mark.
    newest: [Option<Point>; 5],
}

impl Trace {
    pub fn add(&mut self, time: Time, mark: Mark, from: i64, to: i64) {
        let time = seconds(time);
        let point = Point {
            time,
            mark,
            from,
            to,
        };
        match self.newest[mark as usize].replace(point) {
            Some(previous) if time - previous.time < seconds(PAUSE) => self.routine.offer(point),
            previous => (previous.into_iter().chain([point])).for_each(|it| self.notable.offer(it)),
        }
    }

    pub fn points(&self, start: Time) -> Vec<Point> {
        let all = (self.routine.points.iter())
            .chain(&self.notable.points)
            .chain(self.newest.iter().flatten());
        let shifted = |point: &Point| Point {
            time: (point.time - seconds(start)).max(0.0),
            ..*point
        };
        let mut points = Vec::from_iter(all.map(shifted));
        points.sort_by(|one, other| one.time.total_cmp(&other.time));
        points
    }
}
