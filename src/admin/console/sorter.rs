//! Sorting a table by the column whose heading was clicked. It is done here, since lists are paged.

use askama::Template;
use jiff::Timestamp;

use crate::http::Params;

/// The order of one table, as in `sort=name`, or `sort=-requests` for the largest first.
#[derive(Clone, Copy)]
pub struct Sorter<'a> {
    query: &'a Params,
    param: &'static str,
    /// That of the table's pager, which a new order resets.
    page_param: &'static str,
    order: &'a str,
}

/// What a row has in the column that is sorted by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum SortKey {
    Nothing,
    Number(u64),
    Time(Timestamp),
    Text(String),
}

#[derive(Template)]
#[template(path = "parts/heading.html")]
pub struct Heading {
    id: String,
    label: String,
    class: &'static str,
    link: String,
    /// The value of `aria-sort`, if the table is sorted by this column.
    direction: Option<&'static str>,
}

impl SortKey {
    pub fn text(text: &str) -> Self {
        Self::Text(text.to_lowercase())
    }

    pub fn count(count: usize) -> Self {
        Self::Number(count as u64)
    }

    pub fn time(time: Option<Timestamp>) -> Self {
        time.map_or(Self::Nothing, Self::Time)
    }
}

impl<'a> Sorter<'a> {
    pub fn new(query: &'a Params, param: &'static str, page_param: &'static str) -> Self {
        Self { query, param, page_param, order: query.get(param) }
    }

    /// With the order that holds until a heading is clicked.
    pub fn or(self, default: &'static str) -> Self {
        Self { order: self.query.get_or(self.param, default), ..self }
    }

    /// `key` is given a row and the column's name. Equal rows keep their order.
    pub fn sort<T>(&self, rows: &mut [T], key: impl Fn(&T, &str) -> SortKey) {
        if let Some(column) = self.order.strip_prefix('-') {
            rows.sort_by_cached_key(|row| std::cmp::Reverse(key(row, column)));
        } else if !self.order.is_empty() {
            rows.sort_by_cached_key(|row| key(row, self.order));
        }
    }

    /// The heading of a column whose first click sorts from A to Z.
    pub fn ascending(&self, column: &str, label: &str, class: &'static str) -> Heading {
        self.heading(column, label, class, self.order == column)
    }

    /// The heading of a column whose first click puts the largest or the latest first.
    pub fn descending(&self, column: &str, label: &str, class: &'static str) -> Heading {
        self.heading(column, label, class, self.order.strip_prefix('-') != Some(column))
    }

    fn heading(&self, column: &str, label: &str, class: &'static str, descends: bool) -> Heading {
        let order = if descends { format!("-{column}") } else { column.into() };
        let on_first_page = Params::parse(self.query.encode_with(self.page_param, ""));
        let direction = match self.order.strip_prefix('-') {
            Some(current) => (current == column).then_some("descending"),
            None => (self.order == column).then_some("ascending"),
        };
        Heading {
            id: format!("{}-{column}", self.param),
            label: label.into(),
            class,
            link: on_first_page.link_with(self.param, &order),
            direction,
        }
    }
}
