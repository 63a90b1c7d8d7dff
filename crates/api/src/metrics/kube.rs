//! What only `allot kube` has to report.

use prometheus::{IntCounter, IntGauge, IntGaugeVec, Opts, Registry};

use super::register;

pub struct KubeMetrics {
    throttled: IntCounter,
    concurrency: IntGauge,
    invalid: IntGaugeVec,
}

impl KubeMetrics {
    pub(super) fn new(registry: &Registry) -> Self {
        let throttled = IntCounter::new(
            "allot_kube_throttled_writes_total",
            "Writes that the API server has turned away with a 429.",
        );
        let concurrency = IntGauge::new(
            "allot_kube_write_concurrency",
            "How many writes may be under way at once.",
        );
        let invalid = Opts::new(
            "allot_kube_config_invalid",
            "1 while the latest version cannot be used, and the last valid one stays.",
        );
        Self {
            throttled: register(registry, throttled),
            concurrency: register(registry, concurrency),
            invalid: register(registry, IntGaugeVec::new(invalid, &["part"])),
        }
    }

    pub fn throttled(&self) {
        self.throttled.inc();
    }

    pub fn set_write_concurrency(&self, writes: usize) {
        self.concurrency.set(writes as i64);
    }

    pub fn set_invalid(&self, part: &str, is_invalid: bool) {
        self.invalid.with_label_values(&[part]).set(is_invalid.into());
    }
}
