//! Collects values that were counted elsewhere, for the `prometheus` crate to write out.

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use safetimer_client::Histogram;

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

/// The series of one name.
pub struct Family<'a>(&'a mut MetricFamily);

impl Page {
    pub fn family(&mut self, name: &str, help: &str) -> Family<'_> {
        let mut family = MetricFamily::default();
        family.set_name(format!("safetimer_{name}"));
        family.set_help(help.into());
        self.0.push(family);
        Family(self.0.last_mut().expect("it has just been added"))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.family(name, help).gauge(&[], value);
    }

    pub fn into_text(mut self) -> String {
        self.0.retain(|family| !family.get_metric().is_empty());
        let text = TextEncoder::new().encode_to_string(&self.0);
        text.expect("every family has a name and a series")
    }
}

impl Family<'_> {
    pub fn gauge(&mut self, labels: Labels<'_>, value: impl Into<f64>) {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value.into());
        self.add(MetricType::GAUGE, labels).set_gauge(gauge);
    }

    pub fn counter(&mut self, labels: Labels<'_>, count: u64) {
        let mut counter = proto::Counter::default();
        counter.set_value(count as f64);
        self.add(MetricType::COUNTER, labels).set_counter(counter);
    }

    pub fn histogram(&mut self, labels: Labels<'_>, counted: &Histogram) {
        let bucket = |&(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(counted.buckets.iter().map(bucket).collect());
        histogram.set_sample_count(counted.count);
        histogram.set_sample_sum(counted.sum);
        (self.add(MetricType::HISTOGRAM, labels)).set_histogram(histogram);
    }

    fn add(&mut self, kind: MetricType, labels: Labels<'_>) -> &mut Metric {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        self.0.set_field_type(kind);
        let series = self.0.mut_metric();
        series.push(metric);
        series.last_mut().expect("it has just been added")
    }
}
