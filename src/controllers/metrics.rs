//! What the controllers count.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub struct Metrics {
    reconciles: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("reconciles", "Passes over an object, by controller and result", metrics.reconciles.clone());
        metrics
    }

    pub(super) fn count_reconcile(&self, controller: &'static str, is_fault: bool) {
        self.reconciles
            .get_or_create(&[("controller", controller), ("result", if is_fault { "error" } else { "ok" })])
            .inc();
    }
}
