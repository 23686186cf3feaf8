//! Summaries of repeated measurements. Each needs at least one.

pub fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&mut Vec::from_iter(samples), 0.5)
}

/// The smallest sample that at least `share` of the samples do not exceed.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    let rank = (share * samples.len() as f64).ceil() as usize;
    *samples.select_nth_unstable_by(rank - 1, f64::total_cmp).1
}
