//! The Mann-Whitney test, and the interval for a shift that comes from turning it round.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::{first_where, normal_tails};

/// Up to this many pairs of runs, the distribution is counted exactly. The counts fit an `i128`.
const EXACT_PAIRS: usize = 2500;
/// The same with ties, in runs of both sides.
const EXACT_TIED_RUNS: usize = 30;

type Chances = Rc<[f64]>;

thread_local! { static EXACT: RefCell<HashMap<(usize, usize), Chances>> = RefCell::default();
}

/// With no shift and no ties, the chance of each number of inverted pairs, or fewer.
fn exact(n: usize, m: usize) -> Chances {
    let count = || {
        // The coefficients of the Gaussian binomial, one factor at a time.
        let mut ways = vec![0i128; n * m + 1];
        ways[0] = 1;
        for factor in 1..=n.min(m) {
            let top = n.max(m) + factor;
            (top..ways.len())
                .rev()
                .for_each(|u| ways[u] -= ways[u - top]);
            (factor..ways.len()).for_each(|u| ways[u] += ways[u - factor]);
        }
        (1..ways.len()).for_each(|u| ways[u] += ways[u - 1]);
        ways.iter()
            .map(|it| *it as f64 / ways[n * m] as f64)
            .collect()
    };
    EXACT.with_borrow_mut(|known| known.entry((n, m)).or_insert_with(count).clone())
}

/// The two-sided chance of at most `inverted` pairs. `untied` is the share of variance that ties leave.
fn tails(inverted: f64, n: usize, m: usize, untied: f64) -> f64 {
    let pairs = (n * m) as f64;
    if untied == 1.0 && n * m <= EXACT_PAIRS {
        return (2.0 * exact(n, m)[inverted as usize]).min(1.0);
    }
    let spread = (untied * pairs * (n + m + 1) as f64 / 12.0).sqrt();
    normal_tails((pairs / 2.0 - inverted - 0.5).max(0.0) / spread)
}

/// The exact two-sided chance of a sum of `n` of these doubled ranks.
fn tied_tails(ranks: &[usize], n: usize, sum: usize) -> f64 {
    let width = ranks.iter().rev().take(n).sum::<usize>() + 1;
    let mut ways = vec![0f64; (n + 1) * width];
    ways[0] = 1.0;
    for rank in ranks {
        for taken in (0..n).rev() {
            let (fewer, more) = ways[taken * width..].split_at_mut(width);
            let sums = more[*rank..width].iter_mut().zip(&*fewer);
            sums.for_each(|(more, fewer)| *more += fewer);
        }
    }
    let ways = &ways[n * width..];
    let [below, above, all] = [&ways[..=sum], &ways[sum..], ways].map(|it| it.iter().sum::<f64>());
    (2.0 * below.min(above) / all).min(1.0)
}

/// The p-value. Both sides are sorted.
pub fn test(before: &[f64], after: &[f64]) -> f64 {
    let (n, m) = (before.len(), after.len());
    let (mut i, mut j, mut sum, mut tied, mut ranks) = (0, 0, 0, 0.0, Vec::new());
    while let Some(least) =
        (before.get(i).into_iter().chain(after.get(j))).min_by(|a, b| a.total_cmp(b))
    {
        let equal = |side: &[f64]| side.iter().take_while(|it| *it == least).count();
        let (ours, theirs) = (equal(&before[i..]), equal(&after[j..]));
        let (size, rank) = (ours + theirs, 2 * (i + j) + ours + theirs + 1);
        sum += ours * rank;
        tied += (size as f64).powi(3) - size as f64;
        if n + m <= EXACT_TIED_RUNS {
            ranks.resize(ranks.len() + size, rank);
        }
        (i, j) = (i + ours, j + theirs);
    }
    let all = (n + m) as f64;
    let untied = 1.0 - tied / (all.powi(3) - all);
    if untied <= 0.0 {
        return 1.0;
    }
    if tied > 0.0 && n + m <= EXACT_TIED_RUNS {
        return tied_tails(&ranks, n, sum);
    }
    let inverted = (sum - n * (n + 1)) as f64 / 2.0;
    tails(inverted.min((n * m) as f64 - inverted), n, m, untied)
}

/// The `place`th smallest, from zero, of all differences between a run after and a run before.
fn difference(before: &[f64], after: &[f64], place: usize) -> f64 {
    if before.len() * after.len() <= EXACT_PAIRS {
        let pairs = after.iter().flat_map(|a| before.iter().map(move |b| a - b));
        return *Vec::from_iter(pairs)
            .select_nth_unstable_by(place, f64::total_cmp)
            .1;
    }
    // Bisects the floats themselves, numbered in order, so that the pairs are never listed.
    let float = |key: u64| {
        f64::from_bits(if key >> 63 == 1 {
            key ^ (1 << 63)
        } else {
            !key
        })
    };
    let reaches = |key: u64| {
        let (limit, mut first, mut pairs) = (float(key), 0, 0);
        for later in after {
            while first < before.len() && later - before[first] > limit {
                first += 1;
            }
            pairs += before.len() - first;
        }
        pairs > place
    };
    let (least, most) = (!f64::MIN.to_bits(), f64::MAX.to_bits() | (1 << 63));
    float(first_where(least, most, reaches)) + 0.0
}

/// The shifts that the test does not reject at `alpha`; `None` if so few runs can reject none.
pub fn interval(before: &[f64], after: &[f64], alpha: f64) -> Option<(f64, f64)> {
    let (n, m) = (before.len(), after.len());
    let accepted = |it: u64| tails(it as f64, n, m, 1.0) > alpha;
    let outside = (first_where(0, (n * m / 2) as u64, accepted) as usize).checked_sub(1)?;
    let at = |place| difference(before, after, place);
    Some((at(outside), at(n * m - 1 - outside)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::sorted;

    #[test]
    fn p_values_match_a_count_of_every_arrangement() {
        let mut random = fastrand::Rng::with_seed(1);
        for levels in [3, 6, 1_000_000].repeat(5) {
            let all = Vec::from_iter((0..11).map(|_| f64::from(random.u32(0..levels))));
            let rank = |it: &f64| all.iter().map(|x| it.total_cmp(x) as i32).sum::<i32>();
            let ranks = Vec::from_iter(all.iter().map(rank));
            let sum = |set: u32| {
                (0..11)
                    .map(|i| ranks[i] * (set >> i & 1) as i32)
                    .sum::<i32>()
            };
            let sums = Vec::from_iter((0..2048u32).filter(|it| it.count_ones() == 5).map(sum));
            let below = sums.iter().filter(|it| **it <= sum(31)).count();
            let above = sums.iter().filter(|it| **it >= sum(31)).count();
            let expected = (2.0 * below.min(above) as f64 / 462.0).min(1.0);
            let found = test(&sorted(all[..5].to_vec()), &sorted(all[5..].to_vec()));
            assert!((found - expected).abs() < 1e-12, "{all:?}");
        }
    }

    #[test]
    fn bisection_finds_the_same_difference_as_listing_them() {
        let mut random = fastrand::Rng::with_seed(2);
        let [before, after] = [60, 70].map(|n| sorted((0..n).map(|_| random.f64() - 0.5)));
        let all = sorted(after.iter().flat_map(|a| before.iter().map(move |b| a - b)));
        for place in [0, 1, 1000, 3000, 4199] {
            assert_eq!(difference(&before, &after, place), all[place]);
        }
    }
}
