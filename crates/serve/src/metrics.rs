//! What Prometheus is told.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub(crate) struct Metrics {
    pub(crate) responses: Family<[(&'static str, u16); 1], Counter>,
    pub(crate) seconds: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self { responses: Family::default(), seconds: Histogram::new(exponential_buckets(0.005, 2.0, 17)) }
    }
}
