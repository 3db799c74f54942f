//! The log's figures, and timelines of them as SVG.

use askama::Template;
use serde::Deserialize;

use super::Visit;
use super::text::{Time, duration, number};
use crate::admin::request::failed;
use crate::http::HttpError;

/// A chart is this high, and one unit wide for each step.
const HEIGHT: f64 = 100.0;

/// What `/api/stats` answers.
#[derive(Default, Deserialize)]
pub struct Stats {
    #[serde(flatten)]
    pub all: Figures,
    pub step_seconds: u64,
    pub groups: Vec<Figures>,
    pub timeline: Vec<Figures>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Figures {
    pub server: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    time: Option<Time>,
    pub total: u64,
    pub errors: u64,
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
    p99_ms: Option<f64>,
}

#[derive(Template)]
#[template(path = "parts/chart.html")]
pub struct Chart {
    title: String,
    /// Each series' class and name.
    legend: &'static [(&'static str, &'static str)],
    /// From the top down.
    scale: [String; 3],
    times: Vec<Time>,
    /// Each series' class and SVG path.
    paths: Vec<(&'static str, String)>,
    /// What each step says when it is pointed at.
    steps: Vec<(String, String)>,
    is_empty: bool,
}

impl Visit<'_> {
    pub(super) async fn stats(&self, query: &str) -> Result<Stats, HttpError> {
        serde_json::from_value(self.admin.stats(&self.actor, query).await?).map_err(failed)
    }
}

impl Figures {
    pub fn requests(&self) -> String {
        number(self.total)
    }

    pub fn failures(&self) -> String {
        number(self.errors)
    }

    pub fn error_rate(&self) -> String {
        match (self.total, self.errors) {
            (0, _) => "–".into(),
            (_, 0) => "0%".into(),
            (total, errors) => format!("{:.1}%", 100.0 * errors as f64 / total as f64),
        }
    }

    pub fn is_alarming(&self) -> bool {
        self.errors * 10 > self.total
    }

    /// The 50th, 95th and 99th.
    pub fn percentiles(&self) -> [String; 3] {
        [self.p50_ms, self.p95_ms, self.p99_ms].map(duration)
    }
}

impl Stats {
    pub fn traffic(&self) -> Chart {
        let most = self.timeline.iter().map(|step| step.total).max().unwrap_or(0);
        let top = round_up((most as f64).max(2.0));
        let bars = |from: fn(&Figures) -> u64, to: fn(&Figures) -> u64| {
            let steps = self.timeline.iter().enumerate().filter(|(_, it)| to(it) > from(it));
            let bar = |(x, step): (usize, &Figures)| {
                let [bottom, top] = [from(step), to(step)].map(|it| y(it as f64, top));
                format!("M{x}.14 {bottom:.1}V{top:.1}h.72V{bottom:.1}z")
            };
            steps.map(bar).collect()
        };
        let unit = match self.step_seconds {
            3600 => "hour",
            86_400 => "day",
            _ => "minute",
        };
        Chart {
            title: format!("Requests per {unit}"),
            legend: &[("served", "Served"), ("errors", "Errors")],
            scale: [top, top / 2.0, 0.0].map(|tick| number(tick as u64)),
            paths: vec![
                ("served", bars(|it| it.errors, |it| it.total)),
                ("errors", bars(|_| 0, |it| it.errors)),
            ],
            ..self.chart(|it| format!("{} requests, {} errors", it.requests(), it.failures()))
        }
    }

    pub fn latency(&self) -> Chart {
        let top = round_up(self.timeline.iter().filter_map(|it| it.p99_ms).fold(1.0, f64::max));
        let line = |value: fn(&Figures) -> Option<f64>| {
            let (mut path, mut is_drawing) = (String::new(), false);
            for (x, step) in self.timeline.iter().enumerate() {
                // A quiet step breaks the line, and `h0` draws a point that stands alone.
                if let Some(y) = value(step).map(|ms| y(ms, top)) {
                    path += &format!("{}{x}.5 {y:.1}h0", if is_drawing { 'L' } else { 'M' });
                }
                is_drawing = value(step).is_some();
            }
            path
        };
        Chart {
            title: "Latency".into(),
            legend: &[("p50", "p50"), ("p95", "p95"), ("p99", "p99")],
            scale: [top, top / 2.0, 0.0].map(|tick| duration(Some(tick))),
            paths: vec![
                ("p99", line(|it| it.p99_ms)),
                ("p95", line(|it| it.p95_ms)),
                ("p50", line(|it| it.p50_ms)),
            ],
            ..self.chart(|step| {
                let [p50, p95, p99] = step.percentiles();
                format!("p50 {p50}, p95 {p95}, p99 {p99}")
            })
        }
    }

    fn chart(&self, say: impl Fn(&Figures) -> String) -> Chart {
        let last = self.timeline.len().saturating_sub(1);
        let step = |it: &Figures| Some((it.time?.0.to_string(), say(it)));
        Chart {
            title: String::new(),
            legend: &[],
            scale: Default::default(),
            times: [0, last / 2, last]
                .iter()
                .filter_map(|at| self.timeline.get(*at)?.time)
                .collect(),
            paths: Vec::new(),
            steps: self.timeline.iter().filter_map(step).collect(),
            is_empty: self.all.total == 0,
        }
    }
}

fn y(value: f64, top: f64) -> f64 {
    HEIGHT * (1.0 - value / top)
}

/// To a number whose half is round as well.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    let rounds = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0].map(|factor| (factor * unit).round());
    rounds.into_iter().find(|it| *it >= value && it % 2.0 == 0.0).unwrap_or(10.0 * unit)
}
