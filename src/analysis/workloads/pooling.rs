//! What a point of embeddings or rerank has besides its rates and latencies.

use serde::{Deserialize, Serialize};

use crate::analysis::spans::PointSpans;
use crate::model::record::Record;

/// Batching changes only the rounding, which keeps the cosine far above this.
pub(in crate::analysis) const MIN_PROBE_SIMILARITY: f64 = 0.99;

/// The results that only embeddings and rerank have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pooling {
    /// The texts that `ok` requests had embedded, or the documents that they had scored.
    pub inputs: u64,
    /// Of the first vector.
    pub dimensions: Option<u32>,
    /// How many of the inputs were embedded again, each alone.
    pub probes: u64,
    /// Those whose two vectors clearly differ, or whose second is broken. Absent without probes.
    pub unstable_probes: Option<u64>,
    /// The lowest cosine of a probe's two vectors.
    pub probe_similarity: Option<f64>,
    /// With `--gpus`, or where the GPUs are known.
    pub inputs_per_s_per_gpu: Option<f64>,
}

impl Pooling {
    pub(super) fn add(&mut self, record: &Record) {
        self.inputs += u64::from(record.pooled_inputs());
        self.dimensions = self.dimensions.or_else(|| record.pooling?.dimensions);
    }

    pub(super) fn with_probes(self, spans: &PointSpans) -> Self {
        let all = &spans.probe_similarities;
        let unstable = all.iter().filter(|cosine| cosine.is_none_or(|cosine| cosine < MIN_PROBE_SIMILARITY));
        Self {
            probes: all.len() as u64,
            unstable_probes: (!all.is_empty()).then(|| unstable.count() as u64),
            probe_similarity: all.iter().copied().flatten().reduce(f64::min),
            ..self
        }
    }
}
