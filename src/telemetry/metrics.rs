//! Prometheus metrics. Each worker counts by itself, and a scrape adds them up. No label has a
//! value that a caller or a server chose.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
    thread::{self, ThreadId},
};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use crate::model::{Event, Kind, Outcome};

/// In seconds.
const BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, f64::INFINITY];

type Labels = Vec<(&'static str, String)>;
/// A metric's name and its help.
type Name = (&'static str, &'static str);

const CALLS: Name = ("calls", "Requests to MCP servers, by how they ended");
const REFUSALS: Name = ("refusals", "Requests that the gateway refused or could not complete");
const TOKENS: Name = ("tokens", "Requests to issue, revoke or inspect a token");
const SIGNINS: Name = ("signins", "Steps of signing in");
const WITHHELD: Name = ("withheld", "Definitions that were withheld for not being as pinned");
const STREAMS: Name = ("streams", "Open streams to clients");
const DURATION: Name = ("call_duration_seconds", "How long calls took, listening streams aside");

#[derive(Default)]
pub struct Metrics {
    tallies: Mutex<HashMap<(ThreadId, String), Tally>>,
    acts: Mutex<BTreeMap<(Name, Labels), u64>>,
}

/// One thread's counts for one server.
#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    calls: foldhash::HashMap<(&'static str, Outcome), u64>,
    refusals: foldhash::HashMap<&'static str, u64>,
    durations: Histogram,
    streams: i64,
}

#[derive(Debug, Default)]
struct Histogram {
    counts: [u64; BUCKETS.len()],
    sum: f64,
}

/// A value that is read at the scrape.
#[derive(Debug)]
pub struct Gauge {
    pub name: Name,
    pub series: Vec<(Labels, i64)>,
}

impl Gauge {
    pub fn single(name: &'static str, help: &'static str, value: Option<impl Into<i64>>) -> Self {
        Self {
            name: (name, help),
            series: Vec::from_iter(value.map(|value| (Vec::new(), value.into()))),
        }
    }
}

impl Tally {
    pub fn call(
        &self,
        method: &'static str,
        outcome: Outcome,
        refusal: Option<&'static str>,
        seconds: Option<f64>,
    ) {
        let mut counts = self.0.lock();
        *counts.calls.entry((method, outcome)).or_default() += 1;
        if let Some(reason) = refusal {
            *counts.refusals.entry(reason).or_default() += 1;
        }
        if let Some(seconds) = seconds {
            counts.durations.counts[BUCKETS.partition_point(|bound| *bound < seconds)] += 1;
            counts.durations.sum += seconds;
        }
    }

    pub fn add_streams(&self, change: i64) {
        self.0.lock().streams += change;
    }
}

impl Metrics {
    /// The calling thread's, which outlasts a reload.
    pub fn tally(&self, server: &str) -> Tally {
        self.tallies.lock().entry((thread::current().id(), server.to_owned())).or_default().clone()
    }

    /// Counts an event that is not a call.
    pub fn count(&self, event: &Event<'_>) {
        let label = |name, value: Option<&str>| (name, value.unwrap_or_default().to_owned());
        let outcome = label("outcome", Some(event.outcome.name()));
        let series = match event.kind {
            Kind::Token => (TOKENS, vec![label("act", event.method.as_deref()), outcome]),
            Kind::Signin => (SIGNINS, vec![label("act", event.method.as_deref()), outcome]),
            Kind::Pin => (WITHHELD, vec![label("server", event.server.as_deref())]),
            _ => return,
        };
        *self.acts.lock().entry(series).or_default() += 1;
    }

    /// In the OpenMetrics text format.
    pub fn scrape(&self, mut gauges: Vec<Gauge>) -> Result<String, fmt::Error> {
        let (mut counters, mut streams) = (BTreeMap::<Name, BTreeMap<Labels, u64>>::new(), 0);
        let mut durations = BTreeMap::<String, Histogram>::new();
        let mut add = |name, labels, count: u64| {
            *counters.entry(name).or_default().entry(labels).or_default() += count
        };
        self.acts
            .lock()
            .iter()
            .for_each(|((name, labels), count)| add(*name, labels.clone(), *count));
        for ((_, server), tally) in self.tallies.lock().iter() {
            let (counts, server_label) = (tally.0.lock(), || ("server", server.clone()));
            for (&(method, outcome), count) in &counts.calls {
                let labels = vec![
                    server_label(),
                    ("method", method.into()),
                    ("outcome", outcome.name().into()),
                ];
                add(CALLS, labels, *count);
            }
            for (&reason, count) in &counts.refusals {
                add(REFUSALS, vec![server_label(), ("reason", reason.into())], *count);
            }
            let total = durations.entry(server.clone()).or_default();
            total
                .counts
                .iter_mut()
                .zip(counts.durations.counts)
                .for_each(|(sum, count)| *sum += count);
            total.sum += counts.durations.sum;
            streams += counts.streams;
        }
        gauges.push(Gauge::single(STREAMS.0, STREAMS.1, Some(streams)));
        let (mut registry, mut page) = (Registry::with_prefix("mcpgate"), String::new());
        registry.register_collector(Box::new(Snapshot { counters, durations, gauges }));
        text::encode(&mut page, &registry).map(|()| page)
    }
}

#[derive(Debug)]
struct Snapshot {
    counters: BTreeMap<Name, BTreeMap<Labels, u64>>,
    durations: BTreeMap<String, Histogram>,
    gauges: Vec<Gauge>,
}

impl Collector for Snapshot {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        for ((name, help), series) in &self.counters {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, count) in series {
                metric.encode_family(labels)?.encode_counter::<NoLabelSet, _, u64>(count, None)?;
            }
        }
        for Gauge { name: (name, help), series } in
            self.gauges.iter().filter(|gauge| !gauge.series.is_empty())
        {
            let mut metric = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                match labels.is_empty() {
                    true => metric.encode_gauge(value)?,
                    false => metric.encode_family(labels)?.encode_gauge(value)?,
                }
            }
        }
        let mut metric =
            page.encode_descriptor(DURATION.0, DURATION.1, None, MetricType::Histogram)?;
        for (server, Histogram { counts, sum }) in &self.durations {
            let buckets: Vec<_> = BUCKETS.into_iter().zip(*counts).collect();
            metric.encode_family(&[("server", server)])?.encode_histogram::<NoLabelSet>(
                *sum,
                counts.iter().sum(),
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}
