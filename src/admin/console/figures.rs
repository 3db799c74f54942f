//! The figures of some requests, each as a link to those requests in the log.

use askama::Template;
use bytesize::ByteSize;
use jiff::SignedDuration;

use super::format::{Time, format_count, format_millis};
use super::stats::{Aggregate, Stats};
use crate::http::Params;
use crate::util::given_and_sent;

/// The statuses that count as errors.
pub const FAILURES: &str = "error,denied,rate_limited,unauthorized";
/// A percentile is the middle of a histogram's bucket, so its own request may be 3.2% faster.
const BUCKET_START: f64 = 0.968;

pub struct Figures {
    pub counts: Aggregate,
    /// The filters that pick these requests from the log.
    pub filters: Params,
    prefix: String,
}

#[derive(Template)]
#[template(path = "parts/figure.html")]
pub struct Figure {
    pub text: String,
    /// `None` if there is no request behind it.
    pub link: Option<String>,
    is_alarming: bool,
}

impl Stats {
    pub fn figures(&self) -> Figures {
        self.narrowed(&self.overall, self.since)
    }

    /// Of one of `groups`.
    pub fn figures_of(&self, group: &Aggregate) -> Figures {
        let mut figures = self.narrowed(group, self.since);
        let labels: &[_] = match &*self.grouped_by {
            "user" => &[("user", &group.user)],
            "name" => &[("server", &group.server), ("name", &group.name)],
            _ => &[("server", &group.server)],
        };
        for (label, value) in labels {
            let Some(value) = value else {
                figures.filters.add("without", *label);
                break;
            };
            if figures.filters.get(label).is_empty() {
                figures.filters.add(label, value);
            }
        }
        figures
    }

    /// They must be grouped by server.
    pub fn figures_of_server(&self, server: &str) -> Figures {
        let group = self.groups.iter().find(|group| group.server.as_deref() == Some(server));
        self.figures_of(group.unwrap_or(&Aggregate::default()))
    }

    /// Of one step of `timeline`.
    pub fn figures_at(&self, step: &Aggregate) -> Figures {
        let mut figures = self.narrowed(step, step.time);
        let length = SignedDuration::from_secs(self.step_seconds.into());
        if let Some(end) = step.time.and_then(|Time(start)| start.checked_add(length).ok()) {
            figures.filters.add("until", end.to_string());
        }
        figures
    }

    /// The link has the very time at which the count began, so that the log agrees with it.
    fn narrowed(&self, counts: &Aggregate, since: Option<Time>) -> Figures {
        let mut filters = Params::parse(&self.filters);
        if let Some(Time(since)) = since {
            filters.add("since", since.to_string());
        }
        Figures { counts: counts.clone(), filters, prefix: self.prefix.clone() }
    }
}

impl Figures {
    pub fn requests(&self) -> Figure {
        self.figure(format_count(self.counts.total), self.counts.total, "", "")
    }

    pub fn errors(&self) -> Figure {
        self.figure(format_count(self.counts.errors), self.counts.errors, "status", FAILURES)
    }

    /// It is alarming if more than a tenth failed.
    pub fn error_rate(&self) -> Figure {
        let Aggregate { total, errors, .. } = self.counts;
        let text = match (total, errors) {
            (0, _) => return Figure::none(),
            (_, 0) => "0%".into(),
            _ if errors == total => "100%".into(),
            _ => format!("{:.1}%", 100.0 * errors as f64 / total as f64),
        };
        Figure { text, is_alarming: errors * 10 > total, ..self.errors() }
    }

    pub fn p50(&self) -> Figure {
        self.percentile(self.counts.p50_ms)
    }

    pub fn p95(&self) -> Figure {
        self.percentile(self.counts.p95_ms)
    }

    pub fn p99(&self) -> Figure {
        self.percentile(self.counts.p99_ms)
    }

    pub fn average_result(&self) -> Figure {
        let Aggregate { results, result_bytes, sent_bytes, .. } = self.counts;
        let Some(given) = result_bytes.checked_div(results) else { return Figure::none() };
        self.weight(given_and_sent(given, sent_bytes / results), "method", "tools/call")
    }

    pub fn largest_result(&self) -> Figure {
        let bytes = self.counts.max_result_bytes;
        self.weight(ByteSize(bytes).to_string(), "min_bytes", &bytes.to_string())
    }

    pub fn all_sent(&self) -> Figure {
        self.weight(ByteSize(self.counts.sent_bytes).to_string(), "method", "tools/call")
    }

    /// It leads to the requests that took at least that long.
    fn percentile(&self, millis: Option<f64>) -> Figure {
        let Some(millis) = millis else { return Figure::none() };
        let least = (millis * BUCKET_START * 1000.0).floor() / 1000.0;
        self.figure(format_millis(millis), self.counts.total, "min_ms", &least.to_string())
    }

    fn weight(&self, text: String, filter: &str, value: &str) -> Figure {
        if self.counts.results == 0 {
            return Figure::none();
        }
        self.figure(text, self.counts.results, filter, value)
    }

    fn figure(&self, text: String, requests: u64, filter: &str, value: &str) -> Figure {
        let link = || format!("{}/log{}", self.prefix, self.filters.link_with(filter, value));
        Figure { text, link: (requests > 0).then(link), is_alarming: false }
    }
}

impl Figure {
    fn none() -> Self {
        Self { text: "–".into(), link: None, is_alarming: false }
    }
}
