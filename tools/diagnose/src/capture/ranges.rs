//! A bounded set of ranges of sequence numbers.

/// Past this, the highest two are merged: what matters lies just above the acknowledged byte.
const MAX_RANGES: usize = 64;

#[derive(Clone, Default)]
pub struct Ranges(Vec<(i64, i64)>);

impl Ranges {
    pub fn add(&mut self, from: i64, to: i64) {
        if from >= to {
            return;
        }
        let first = self.0.partition_point(|range| range.1 < from);
        let end = self.0.partition_point(|range| range.0 <= to);
        let touched = self.0[first..end].iter();
        let merged = touched.fold((from, to), |all, it| (all.0.min(it.0), all.1.max(it.1)));
        self.0.splice(first..end, [merged]);
        if self.0.len() > MAX_RANGES {
            self.0[MAX_RANGES - 1].1 = self.0[MAX_RANGES].1;
            self.0.pop();
        }
    }

    pub fn drop_below(&mut self, floor: i64) {
        self.0.retain(|range| range.1 > floor);
        if let Some(first) = self.0.first_mut() {
            first.0 = first.0.max(floor);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, at: i64) -> bool {
        self.0.iter().any(|range| (range.0..range.1).contains(&at))
    }

    pub fn end(&self) -> Option<i64> {
        self.0.last().map(|range| range.1)
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|range| range.1.abs_diff(range.0)).sum()
    }

    pub fn longest(&self) -> u64 {
        let lengths = self.0.iter().map(|range| range.1.abs_diff(range.0));
        lengths.max().unwrap_or(0)
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut all = self.clone();
        other.0.iter().for_each(|range| all.add(range.0, range.1));
        all
    }

    pub fn bytes_below(&self, ceiling: i64) -> u64 {
        let clipped = |range: &(i64, i64)| (range.1.min(ceiling) - range.0).max(0) as u64;
        self.0.iter().map(clipped).sum()
    }
}
