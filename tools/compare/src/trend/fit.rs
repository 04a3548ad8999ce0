//! Least squares for levels, steps and slopes, under noise in which each point leans on the last.

/// The terms of a fit, beside the constant. Time counts from the boundary.
#[derive(Clone, Copy, PartialEq)]
pub enum Term {
    Step,
    /// A slope throughout.
    Line,
    /// A slope before the boundary.
    Left,
    /// A slope after it.
    Right,
}

const CORRELATIONS: [f64; 8] = [0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 0.98];
/// The whole series' noise counts as this many points in each fit, which steadies short ones.
const PRIOR_POINTS: f64 = 2.0;
/// The constant, the four terms, and the value.
const SIZE: usize = 6;
const VALUE: usize = SIZE - 1;

type Matrix = [[f64; SIZE]; SIZE];

/// A stretch of a series, reduced to what any fit to it needs.
pub struct Window {
    /// The sums of products of the whitened terms, for each correlation.
    products: Vec<(f64, Matrix)>,
    points: f64,
    offset: f64,
}

#[derive(Clone, Copy)]
pub struct Fit {
    /// Twice the negative log-likelihood, with the slopes' price. Lower is better.
    pub score: f64,
    /// The constant, and then each term's size.
    sizes: [f64; VALUE],
    /// The standard error of the last term.
    pub error: f64,
    pub slopes: usize,
}

fn terms(time: f64) -> [f64; VALUE] {
    [
        1.0,
        f64::from(time > 0.0),
        time,
        time.min(0.0),
        time.max(0.0),
    ]
}

impl Fit {
    /// The fitted value at this distance from the boundary, where the first point after it is at 0.5.
    pub fn at(&self, time: f64) -> f64 {
        terms(time)
            .iter()
            .zip(self.sizes)
            .map(|it| it.0 * it.1)
            .sum()
    }
}

impl Window {
    pub fn new(values: &[f64], boundary: usize, least_correlation: f64) -> Self {
        let offset = values[boundary];
        let row = |at: usize| {
            let [a, b, c, d, e] = terms(at as f64 - boundary as f64 + 0.5);
            [a, b, c, d, e, values[at] - offset]
        };
        let (mut plain, mut lagged) = (Matrix::default(), Matrix::default());
        let mut last = [0.0; SIZE];
        for now in (0..values.len()).map(row) {
            for i in 0..SIZE {
                for j in 0..SIZE {
                    plain[i][j] += now[i] * now[j];
                    lagged[i][j] += now[i] * last[j];
                }
            }
            last = now;
        }
        // Prais and Winsten's transform, applied to the sums.
        let first = row(0);
        let whitened = |r: f64| {
            let entry = |i: usize, j: usize| {
                let inner = plain[i][j] - first[i] * first[j] - last[i] * last[j];
                plain[i][j] - r * (lagged[i][j] + lagged[j][i]) + r * r * inner
            };
            (
                r,
                std::array::from_fn(|i| std::array::from_fn(|j| entry(i, j))),
            )
        };
        let higher = CORRELATIONS
            .into_iter()
            .filter(|it| *it > least_correlation);
        Self {
            products: [least_correlation]
                .into_iter()
                .chain(higher)
                .map(whitened)
                .collect(),
            points: values.len() as f64,
            offset,
        }
    }

    /// The best of these models. Each takes the correlation that suits it, so that wandering noise
    /// gets its chance to explain what looks like a step.
    pub fn best(&self, models: &[&[Term]], slope_price: f64) -> Fit {
        let fits = models.iter().flat_map(|model| {
            (self.products.iter())
                .map(move |(r, products)| self.fit(model, *r, products, slope_price))
        });
        let best = fits.min_by(|a, b| a.score.total_cmp(&b.score));
        best.expect("there is a model, and a correlation")
    }

    fn fit(&self, model: &[Term], r: f64, products: &Matrix, slope_price: f64) -> Fit {
        let (mut used, n) = ([VALUE; SIZE], model.len() + 1);
        used[0] = 0;
        (used[1..].iter_mut().zip(model)).for_each(|(place, term)| *place = *term as usize + 1);
        let mut system = used.map(|i| used.map(|j| products[i][j]));
        for pivot in 0..n {
            let above = system[pivot];
            for row in &mut system[pivot + 1..=n] {
                let factor = row[pivot] / above[pivot];
                row.iter_mut()
                    .zip(above)
                    .for_each(|it| *it.0 -= factor * it.1);
            }
        }
        let mut sizes = [0.0; VALUE];
        for i in (0..n).rev() {
            let known: f64 = (i + 1..n).map(|j| system[i][j] * sizes[used[j]]).sum();
            sizes[used[i]] = (system[i][n] - known) / system[i][i];
        }
        sizes[0] += self.offset;
        // Two points are spent on a level and a step, whichever the model.
        let freedom = self.points + PRIOR_POINTS - 2.0;
        let variance = (system[n][n].max(0.0) + PRIOR_POINTS) / freedom;
        let slopes = model.iter().filter(|it| **it != Term::Step).count();
        Fit {
            score: freedom * variance.ln() - (1.0 - r * r).ln() + slope_price * slopes as f64,
            sizes,
            error: (variance / system[n - 1][n - 1]).sqrt(),
            slopes,
        }
    }
}
