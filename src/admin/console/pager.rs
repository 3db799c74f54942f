//! Splitting a long list into pages.

use askama::Template;

use super::format::format_count;
use crate::http::Params;

/// How one list is split.
pub struct Pagination {
    /// The query parameter that holds the page's number, which starts at 1.
    pub param: &'static str,
    pub page_size: usize,
    /// What the items are called, in the plural.
    pub noun: &'static str,
}

/// The links to the previous and the next page.
#[derive(Template)]
#[template(path = "parts/pager.html")]
pub struct Pager {
    /// Such as "51–100 of 10,000".
    range: String,
    param: &'static str,
    noun: &'static str,
    previous: Option<String>,
    next: Option<String>,
}

impl Pagination {
    /// Removes from `items` all that are not on the page which `query` asks for.
    pub fn apply<T>(&self, query: &Params, items: &mut Vec<T>) -> Pager {
        let total = items.len();
        let last_page = total.div_ceil(self.page_size).max(1);
        let page = query.get(self.param).parse().unwrap_or(1_usize).clamp(1, last_page);
        let start = (page - 1) * self.page_size;
        let end = total.min(start + self.page_size);
        items.truncate(end);
        items.drain(..start);

        let link_to = |page: usize| query.link_with(self.param, &page.to_string());
        let count = |count: usize| format_count(count as u64);
        Pager {
            range: format!("{}–{} of {}", count(start + 1), count(end), count(total)),
            param: self.param,
            noun: self.noun,
            previous: if page > 1 { Some(link_to(page - 1)) } else { None },
            next: if page < last_page { Some(link_to(page + 1)) } else { None },
        }
    }
}
