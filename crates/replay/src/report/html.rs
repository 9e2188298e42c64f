//! The report as one page, which loads nothing and runs nothing. The templates escape every value.

use maud::{DOCTYPE, Html, html};

use super::charts::{self, Bar};
use super::tables::Table;
use super::{Compared, Report, RuleReport, Suggested};
use crate::shown::{counted, grouped, percent, shortened, with_share};
use crate::tally::Counts;

const STYLE: &str = include_str!("page.css");

impl Table {
    fn html(&self) -> Html {
        html! {
            .scroll { table {
                thead { tr { @for (name, is_number) in &self.columns { th.number[*is_number] { (name) } } } }
                tbody {
                    @for row in &self.rows {
                        tr { @for (cell, column) in row.iter().zip(&self.columns) { td.number[column.1] { (cell) } } }
                    }
                }
            } }
        }
    }
}

impl Report {
    /// The report as a self-contained HTML page.
    pub fn html(&self) -> String {
        let files = match &self.files[..] {
            [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
            files => files.join(", "),
        };
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "Replay of " (files) }
                    style { (Html::from_already_escaped_const(STYLE)) }
                }
                body {
                    header {
                        h1 { "What the limits would do" }
                        p.quiet { (files) ": " (self.summary()) }
                    }
                    (self.overview())
                    @if let Some(suggested) = &self.suggested { (suggestions(suggested)) }
                    @if !self.compared.is_empty() { (self.comparison()) }
                    @for found in self.rules.iter().filter(|it| it.effect.requests.all > 0) { (rule(found)) }
                    @if self.unreadable > 0 { (self.unreadable_lines()) }
                }
            }
        };
        page.into_string()
    }

    fn overview(&self) -> Html {
        let (requests, clients, touched) =
            (self.total.requests, self.total.clients, self.total.touched);
        let passed = requests.all - requests.delayed - requests.refused;
        let figures = [
            ("passed", passed, requests.all, "requests pass at once"),
            ("delayed", requests.delayed, requests.all, "requests are delayed"),
            ("refused", requests.refused, requests.all, "requests are refused"),
            ("", touched, clients.all, "clients are delayed or refused"),
        ];
        html! {
            .figures {
                @for (class, part, whole, what) in figures {
                    div {
                        strong { @if !class.is_empty() { i class=(class) {} } (percent(part, whole)) }
                        span.quiet { (grouped(part)) " of " (grouped(whole)) " " (what) }
                    }
                }
            }
            section {
                @if self.span.is_some() { (charts::timeline(&self.timeline)) }
                (self.rule_table().html())
                (self.zone_table().html())
                @if !self.notes.is_empty() { ul.notes { @for note in &self.notes { li { (note) } } } }
            }
        }
    }

    fn comparison(&self) -> Html {
        let bars = |counts: fn(&Compared) -> Counts| -> Vec<Bar> {
            let bar = |compared: &Compared| {
                let (label, counts) = (compared.key.to_owned(), counts(compared));
                let value = with_share(counts.delayed + counts.refused, counts.all);
                Bar { label, counts, value, is_chosen: false }
            };
            self.compared.iter().map(bar).collect()
        };
        let clients = |it: &Compared| Counts {
            delayed: it.effect.touched - it.effect.clients.refused,
            ..it.effect.clients
        };
        html! {
            section {
                h2 { "The same limits by other keys" }
                .pair {
                    (charts::bars("Requests delayed or refused", &bars(|it| it.effect.requests)))
                    (charts::bars("Clients delayed or refused", &bars(clients)))
                }
                (self.key_table().html())
            }
        }
    }

    fn unreadable_lines(&self) -> Html {
        html! {
            section {
                h2 { (self.unreadable_heading()) }
                @for example in &self.examples {
                    p { (example.file) ":" (example.line) ": " span.quiet { (example.cause) } }
                    @if let Some(text) = &example.text { pre { (text) } }
                }
            }
        }
    }
}

fn suggestions(suggested: &Suggested) -> Html {
    html! {
        section {
            h2 { (suggested.heading()) }
            @if let Some(text) = suggested.verification() { p.quiet { (text) } }
            @for zone in &suggested.zones {
                @let bar = |(rate, touched, is_chosen): &(String, u64, bool)| Bar {
                    label: rate.clone(),
                    counts: Counts { all: zone.clients, delayed: 0, refused: *touched },
                    value: with_share(*touched, zone.clients),
                    is_chosen: *is_chosen,
                };
                .pair {
                    figure {
                        figcaption { "Zone " (zone.zone) ", now " (zone.configured) }
                        pre { (zone.toml()) }
                    }
                    @if zone.found.is_some() {
                        @let tried: Vec<_> = zone.tried.iter().map(bar).collect();
                        (charts::bars("Clients touched at each rate that was replayed", &tried))
                    }
                }
            }
        }
    }
}

fn rule(rule: &RuleReport) -> Html {
    let (requests, clients) = (rule.effect.requests.all, rule.effect.clients.all);
    html! {
        section {
            h2 { span.quiet { "Rule " } (shortened(&rule.name, 200)) }
            p.quiet {
                (counted(requests, "request")) " from " (counted(clients, "client"))
                @if !rule.limits.is_empty() { ", charged to " (rule.limits.join(" and ")) } "."
            }
            .pair.uneven { (charts::timeline(&rule.timeline)) (charts::sizes(&rule.sizes)) }
            @if !rule.top.is_empty() {
                h3 { (rule.who_heading()) }
                (rule.client_table().html())
            }
        }
    }
}
