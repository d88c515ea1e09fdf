//! A linear fit with an intercept for each group of observations: the fixed-effects, or within, estimator.

/// Rounds of coordinate descent. Predictors that nearly repeat each other converge slowly, but then any split of
/// their effect predicts about the same.
const ROUNDS: usize = 200;
/// Small, so that the differences between groups decide only where those within them show next to nothing.
const BETWEEN_GROUPS_WEIGHT: f64 = 0.1;

/// The means and the sums of products of one group's observations, updated as by Welford (1962).
#[derive(Clone, Copy)]
pub(super) struct Moments<const N: usize> {
    pub count: f64,
    pub mean_x: [f64; N],
    pub mean_y: f64,
    xx: [[f64; N]; N],
    xy: [f64; N],
}

impl<const N: usize> Default for Moments<N> {
    fn default() -> Self {
        Self { count: 0.0, mean_x: [0.0; N], mean_y: 0.0, xx: [[0.0; N]; N], xy: [0.0; N] }
    }
}

impl<const N: usize> Moments<N> {
    pub fn add(&mut self, x: [f64; N], y: f64) {
        self.add_weighted(x, y, 1.0);
    }

    fn add_weighted(&mut self, x: [f64; N], y: f64, weight: f64) {
        let new_share = weight / (self.count + weight);
        let product_weight = self.count * new_share;
        let dx: [f64; N] = std::array::from_fn(|index| x[index] - self.mean_x[index]);
        let dy = y - self.mean_y;
        for row in 0..N {
            for column in 0..N {
                self.xx[row][column] += product_weight * dx[row] * dx[column];
            }
            self.xy[row] += product_weight * dx[row] * dy;
            self.mean_x[row] += new_share * dx[row];
        }
        self.mean_y += new_share * dy;
        self.count += weight;
    }
}

pub(super) struct LinearFit<const N: usize> {
    slopes: [f64; N],
    mean_x: [f64; N],
    pub mean_y: f64,
}

impl<const N: usize> LinearFit<N> {
    /// Each predictor is an amount of work, so no slope is negative, and none makes `y` grow faster than in proportion.
    /// The first must be one that `y` cannot affect, since its slope also draws on the differences between groups.
    pub fn of(groups: &[Moments<N>]) -> Self {
        let mut between = Moments::<N>::default();
        let mut xx = [[0.0; N]; N];
        let mut xy = [0.0; N];
        for group in groups.iter().filter(|group| group.count > 0.0) {
            between.add_weighted(group.mean_x, group.mean_y, group.count);
            for row in 0..N {
                xx[row] = std::array::from_fn(|column| xx[row][column] + group.xx[row][column]);
                xy[row] += group.xy[row];
            }
        }
        xx[0][0] += BETWEEN_GROUPS_WEIGHT * between.xx[0][0];
        xy[0] += BETWEEN_GROUPS_WEIGHT * between.xy[0];

        let mut slopes = [0.0; N];
        for index in (0..ROUNDS).flat_map(|_| 0..N) {
            if xx[index][index] > 0.0 && between.mean_x[index] > 0.0 {
                let step = (xy[index] - dot(xx[index], slopes)) / xx[index][index];
                let in_proportion = between.mean_y / between.mean_x[index];
                slopes[index] = (slopes[index] + step).min(in_proportion).max(0.0);
            }
        }
        Self { slopes, mean_x: between.mean_x, mean_y: between.mean_y }
    }

    /// By how much its predictors put this group's mean above the mean of all.
    pub fn effect_on(&self, group: &Moments<N>) -> f64 {
        dot(self.slopes, group.mean_x) - dot(self.slopes, self.mean_x)
    }
}

fn dot<const N: usize>(a: [f64; N], b: [f64; N]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Observations of `intercept + 2 a + 3 b`, where `b` starts at `least_b`.
    fn group(intercept: f64, least_b: f64) -> Moments<2> {
        let mut moments = Moments::default();
        for (a, b) in [(1.0, 0.0), (2.0, 0.0), (1.0, 1.0), (4.0, 3.0)] {
            moments.add([a, least_b + b], intercept + 2.0 * a + 3.0 * (least_b + b));
        }
        moments
    }

    #[test]
    fn a_groups_own_level_is_not_put_down_to_its_predictors() {
        let groups = [group(10.0, 0.0), group(500.0, 10.0)];
        let fit = LinearFit::of(&groups);
        let explained = fit.effect_on(&groups[1]) - fit.effect_on(&groups[0]);
        assert!((explained - 30.0).abs() < 1e-6, "{explained}");
    }

    #[test]
    fn a_slightly_longer_prompt_cannot_explain_a_doubled_latency() {
        let constant = |x: f64, y: f64| {
            let mut moments = Moments::default();
            moments.add([x], y);
            moments
        };
        let groups = [constant(99.0, 100.0), constant(101.0, 200.0)];
        let fit = LinearFit::of(&groups);
        assert_eq!(fit.effect_on(&groups[1]) - fit.effect_on(&groups[0]), 3.0);
    }
}
