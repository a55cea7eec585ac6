//! Means and spreads.

/// The count, mean and range of the values seen so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    count: usize,
    sum: f64,
    min: f64,
    max: f64,
}

impl Default for Summary {
    fn default() -> Self {
        Self { count: 0, sum: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY }
    }
}

impl Summary {
    /// Takes in one value.
    pub fn add(&mut self, value: f64) {
        self.merge(&Self { count: 1, sum: value, min: value, max: value });
    }

    /// Takes in all that `other` has seen.
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    /// How many values were seen.
    pub fn count(&self) -> usize {
        self.count
    }

    /// None without values. The mean of equal values is exactly that value, which a rounded sum
    /// does not give: the leftover, divided by a spread of 0, would become an advantage.
    pub fn mean(&self) -> Option<f64> {
        let all_equal = self.min == self.max && !self.sum.is_nan();
        (self.count > 0).then(|| if all_equal { self.min } else { self.sum / self.count as f64 })
    }

    /// `mean`, `max` and `min` by name, or nothing without values.
    pub fn reductions(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let named = self.mean().map(|mean| [("mean", mean), ("max", self.max), ("min", self.min)]);
        named.into_iter().flatten()
    }
}

impl FromIterator<f64> for Summary {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut summary = Self::default();
        values.into_iter().for_each(|value| summary.add(value));
        summary
    }
}

/// The first two moments of at least one value.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub count: f64,
    pub mean: f64,
    /// The sum of squared distances from the mean.
    pub squares: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let summary: Summary = values.clone().collect();
        let mean = summary.mean()?;
        let squares = values.map(|value| (value - mean).powi(2)).sum();
        Some(Self { count: summary.count as f64, mean, squares })
    }

    /// The unbiased sample variance. A single value has none.
    pub fn variance(self) -> Option<f64> {
        (self.count > 1.0).then(|| self.squares / (self.count - 1.0))
    }

    pub fn std(self) -> Option<f64> {
        self.variance().map(f64::sqrt)
    }
}

/// Values are stored as f32, and computed with as f64.
pub(crate) fn widen(values: &[f32]) -> impl Iterator<Item = f64> + Clone {
    values.iter().copied().map(f64::from)
}
