//! Metrics and traces. Each costs a call nothing while it is off.

mod metrics;
mod traces;

pub use metrics::{Gauge, Metrics, Tally};
pub use traces::{Span, Tracer};

use crate::config::{Config, ConfigError};

pub struct Telemetry {
    pub metrics: Option<Metrics>,
    pub tracer: Option<Tracer>,
}

impl Telemetry {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            metrics: config.metrics.map(|_| Metrics::default()),
            tracer: config
                .tracing
                .as_ref()
                .map(|tracing| Tracer::new(config, tracing))
                .transpose()?,
        })
    }
}
