//! Drawing the timeline of the request log's statistics as SVG.

use askama::Template;

use super::figures::Figures;
use super::format::{Time, format_count, format_millis};
use super::stats::{Aggregate, Stats};

/// A chart is this many SVG units high, and one unit wide for each step of the timeline.
const HEIGHT: f64 = 100.0;
/// One request among thousands still shows.
const MIN_BAR_HEIGHT: f64 = 1.5;

#[derive(Template)]
#[template(path = "parts/chart.html")]
pub struct Chart {
    title: String,
    /// The CSS class and the label of each series.
    legend: &'static [(&'static str, &'static str)],
    /// From the top down.
    y_labels: [String; 3],
    x_labels: Vec<Time>,
    /// In the order in which they are drawn.
    series: Vec<Series>,
    steps: Vec<Step>,
    /// What is written over the axes while there is nothing to draw.
    empty_text: Option<&'static str>,
}

struct Series {
    class: &'static str,
    /// The `d` attribute of an SVG `<path>`.
    path: String,
}

struct Step {
    time: String,
    /// Its values, which the pointer or the focus shows.
    text: String,
    /// To its requests, if it has any.
    link: Option<String>,
}

impl Stats {
    /// Stacked bars: the errors, and above them the requests that were served.
    pub fn traffic_chart(&self) -> Chart {
        let timeline = &self.timeline;
        let busiest = timeline.iter().map(|step| step.total).max().unwrap_or(0);
        let y_axis = YAxis::up_to(if busiest == 0 { 10.0 } else { (busiest as f64).max(2.0) });
        let served = bars_path(timeline, &y_axis, |step| step.errors, |step| step.total);
        let errors = bars_path(timeline, &y_axis, |_| 0, |step| step.errors);
        let unit = match self.step_seconds {
            3600 => "hour",
            86_400 => "day",
            _ => "minute",
        };
        Chart {
            title: format!("Requests per {unit}"),
            legend: &[("served", "Served"), ("errors", "Errors")],
            y_labels: y_axis.ticks().map(|tick| format_count(tick as u64)),
            x_labels: x_labels(timeline),
            series: vec![
                Series { class: "served", path: served },
                Series { class: "errors", path: errors },
            ],
            steps: self.steps(|step| {
                format!("Requests: {}\nErrors: {}", step.requests().text, step.errors().text)
            }),
            empty_text: (busiest == 0).then_some("No requests in this period"),
        }
    }

    /// A line for each percentile.
    pub fn latency_chart(&self) -> Chart {
        let timeline = &self.timeline;
        let slowest = timeline.iter().filter_map(|step| step.p99_ms).reduce(f64::max);
        let y_axis = YAxis::up_to(slowest.unwrap_or(100.0).max(1.0));
        let mut series = Vec::new();
        let mut draw = |class, dot_class, value: fn(&Aggregate) -> Option<f64>| {
            series.push(Series { class, path: line_path(timeline, &y_axis, value) });
            series.push(Series { class: dot_class, path: dots_path(timeline, &y_axis, value) });
        };
        draw("p99", "p99 dots", |step| step.p99_ms);
        draw("p95", "p95 dots", |step| step.p95_ms);
        draw("p50", "p50 dots", |step| step.p50_ms);
        Chart {
            title: "Latency".into(),
            legend: &[("p50", "p50"), ("p95", "p95"), ("p99", "p99")],
            y_labels: y_axis.ticks().map(format_millis),
            x_labels: x_labels(timeline),
            series,
            steps: self.steps(|step| {
                let [p50, p95, p99] = [step.p50(), step.p95(), step.p99()].map(|it| it.text);
                format!("p50: {p50}\np95: {p95}\np99: {p99}")
            }),
            empty_text: slowest.is_none().then_some("Nothing has been timed in this period"),
        }
    }

    fn steps(&self, text: fn(&Figures) -> String) -> Vec<Step> {
        let step = |counts: &Aggregate| {
            let figures = self.figures_at(counts);
            let time = counts.time?.0.to_string();
            Some(Step { time, text: text(&figures), link: figures.requests().link })
        };
        self.timeline.iter().filter_map(step).collect()
    }
}

/// Runs from zero to `max`.
struct YAxis {
    max: f64,
}

impl YAxis {
    /// Ends at a round, even number, so that the tick in the middle is a whole number too.
    fn up_to(value: f64) -> Self {
        let magnitude = 10_f64.powf(value.log10().floor());
        let max = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0]
            .into_iter()
            .map(|factor| (factor * magnitude).round())
            .find(|max| *max >= value && max % 2.0 == 0.0);
        Self { max: max.unwrap_or(10.0 * magnitude) }
    }

    fn ticks(&self) -> [f64; 3] {
        [self.max, self.max / 2.0, 0.0]
    }

    /// SVG measures from the top.
    fn position(&self, value: f64) -> f64 {
        HEIGHT * (1.0 - value / self.max)
    }
}

/// A bar for each step, between its two values. It is 0.72 units wide, with 0.14 on either side.
fn bars_path(
    timeline: &[Aggregate],
    y_axis: &YAxis,
    low: fn(&Aggregate) -> u64,
    high: fn(&Aggregate) -> u64,
) -> String {
    let mut path = String::new();
    for (x, step) in timeline.iter().enumerate() {
        if high(step) > low(step) {
            let bottom = y_axis.position(low(step) as f64);
            let top = y_axis.position(high(step) as f64).min(bottom - MIN_BAR_HEIGHT);
            path += &format!("M{x}.14 {bottom:.1}V{top:.1}h.72V{bottom:.1}z");
        }
    }
    path
}

/// A line through the middle of each step. A step without a value breaks it.
fn line_path(
    timeline: &[Aggregate],
    y_axis: &YAxis,
    value: fn(&Aggregate) -> Option<f64>,
) -> String {
    let mut path = String::new();
    // In a path, `M` moves to a point, and `L` draws a line to it.
    let mut command = 'M';
    for (x, step) in timeline.iter().enumerate() {
        if let Some(value) = value(step) {
            path += &format!("{command}{x}.5 {:.1}", y_axis.position(value));
            command = 'L';
        } else {
            command = 'M';
        }
    }
    path
}

/// A dot for each step that has a value and no neighbour, and so no line.
fn dots_path(
    timeline: &[Aggregate],
    y_axis: &YAxis,
    value: fn(&Aggregate) -> Option<f64>,
) -> String {
    let mut path = String::new();
    for (x, step) in timeline.iter().enumerate() {
        let neighbours = [x.wrapping_sub(1), x + 1].map(|at| timeline.get(at).and_then(value));
        if let (Some(value), [None, None]) = (value(step), neighbours) {
            // A line of no length, whose round caps make the dot.
            path += &format!("M{x}.5 {:.1}h0", y_axis.position(value));
        }
    }
    path
}

/// The times of the first, the middle and the last step.
fn x_labels(timeline: &[Aggregate]) -> Vec<Time> {
    let last = timeline.len().saturating_sub(1);
    [0, last / 2, last].into_iter().filter_map(|index| timeline.get(index)?.time).collect()
}
