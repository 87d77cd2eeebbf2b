//! Selection of the items with the largest scores from a stream.

/// Keeps the `count` items with the largest scores, in amortized constant time for each item.
/// It holds up to a quarter more between selections.
#[derive(Clone)]
pub struct TopK<T> {
    count: usize,
    entries: Vec<(f64, T)>,
    /// An item needs a score above this to be among the largest.
    threshold: f64,
}

impl<T> TopK<T> {
    /// Creates an empty selection of at most `count` items.
    pub fn new(count: usize) -> Self {
        Self { count, entries: Vec::new(), threshold: f64::NEG_INFINITY }
    }

    /// Offers an item. `make_item` is called only if `score` can be among the largest.
    pub fn push(&mut self, score: f64, make_item: impl FnOnce() -> T) {
        if score > self.threshold && self.count > 0 {
            self.entries.push((score, make_item()));
            if self.entries.len().saturating_sub(self.count) > self.count / 4 {
                let last = self.entries.select_nth_unstable_by(self.count - 1, compare_scores);
                self.threshold = last.1.0;
                self.entries.truncate(self.count);
            }
        }
    }

    /// Offers every item of `other`.
    pub fn merge(&mut self, other: Self) {
        other.entries.into_iter().for_each(|(score, item)| self.push(score, || item));
    }

    /// Iterates over the selected scores and items, in descending order of score.
    pub fn iter_sorted(&self) -> impl Iterator<Item = (f64, &T)> {
        let mut entries: Vec<_> = self.entries.iter().map(|(score, item)| (*score, item)).collect();
        entries.sort_by(compare_scores);
        entries.into_iter().take(self.count)
    }

    /// Iterates over the selected items, in descending order of score.
    pub fn iter_items(&self) -> impl Iterator<Item = &T> {
        self.iter_sorted().map(|(_, item)| item)
    }

    /// Returns the selected scores and items, in descending order of score.
    pub fn into_sorted_vec(mut self) -> Vec<(f64, T)> {
        self.entries.sort_by(compare_scores);
        self.entries.truncate(self.count);
        self.entries
    }
}

/// Returns the indices of the `count` largest values, largest first.
pub fn find_largest_indices(values: impl IntoIterator<Item = f64>, count: usize) -> Vec<usize> {
    let mut selection = TopK::new(count);
    values.into_iter().enumerate().for_each(|(index, value)| selection.push(value, || index));
    selection.iter_items().copied().collect()
}

fn compare_scores<T>(a: &(f64, T), b: &(f64, T)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0)
}
