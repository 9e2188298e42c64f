//! The page's charts. They are boxes sized in percent, so they fit any width and need no script.

use maud::{Html, html};
use ratezone_core::units::{DAY, SECOND};

use crate::shown::{grouped, utc};
use crate::tally::{Counts, Timeline};

/// The most labels under a chart.
const LABELS: usize = 6;

/// The least of 2, 4, 6, 8 or 10 times a power of ten that holds `most`. Its half is whole.
fn ceiling(most: u64) -> u64 {
    let power = 10u64.pow(most.saturating_sub(1).max(1).ilog10());
    most.max(1).next_multiple_of(2 * power)
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// Stacked columns, each with a label for the axis and a longer one for its tooltip.
fn columns(title: &str, columns: &[(String, String, Counts)]) -> Html {
    let top = ceiling(columns.iter().map(|column| column.2.all).max().unwrap_or(0));
    let every = if columns.len() <= 8 { 1 } else { columns.len().div_ceil(LABELS) };
    html! {
        figure {
            figcaption { (title) }
            .chart role="img" aria-label=(title) {
                .scale { @for value in [top, top / 2, 0] { span { (grouped(value)) } } }
                .columns.few[columns.len() <= 24] {
                    @for (index, (label, long, counts)) in columns.iter().enumerate() {
                        @let passed = counts.all - counts.delayed - counts.refused;
                        div title={
                            (long) ": " (grouped(passed)) " passed, " (grouped(counts.delayed))
                            " delayed, " (grouped(counts.refused)) " refused"
                        } {
                            @for (class, count) in
                                [("refused", counts.refused), ("delayed", counts.delayed), ("passed", passed)]
                            {
                                @if count > 0 { i class=(class) style={ "height:" (share(count, top)) } {} }
                            }
                            @if index % every == 0 { span.minor[every > 1 && index / every % 2 == 1] { (label) } }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn timeline(Timeline { start, step, steps }: &Timeline) -> Html {
    let format = match *step {
        _ if step * steps.len() as u64 > 300 * DAY => "%F",
        DAY.. => "%b %-d",
        _ if step * steps.len() as u64 > DAY => "%b %-d %H:%M",
        step if step >= 60 * SECOND => "%H:%M",
        _ => "%T",
    };
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second")];
    let (length, unit) = units.into_iter().find(|it| it.0 * SECOND <= *step).unwrap_or(units[3]);
    let period = match step / SECOND / length {
        ..=1 => unit.to_owned(),
        count => format!("{count} {unit}s"),
    };
    let column = |(index, &counts): (u64, _)| {
        let time = start + index * step;
        (utc(time, format), utc(time, "%F %T"), counts)
    };
    let steps: Vec<_> = (0..).zip(steps).map(column).collect();
    columns(&format!("Requests per {period}, in UTC"), &steps)
}

/// Clients by how many requests they made: 1, 2 to 3, 4 to 7 and so on.
pub(super) fn sizes(sizes: &[Counts]) -> Html {
    let column = |(index, &counts): (u32, _)| match 1u64 << index {
        1 => ("1".to_owned(), "1 request".to_owned(), counts),
        least => {
            let (least, most) = (grouped(least), grouped(2 * least - 1));
            (format!("{least}+"), format!("{least} to {most} requests"), counts)
        }
    };
    columns(
        "Clients, by how many requests they made",
        &(0..).zip(sizes).map(column).collect::<Vec<_>>(),
    )
}

/// One bar of [`bars`].
pub(super) struct Bar {
    pub label: String,
    pub counts: Counts,
    pub value: String,
    pub is_chosen: bool,
}

/// Bars of what was refused and delayed, to the scale of the longest.
pub(super) fn bars(title: &str, bars: &[Bar]) -> Html {
    let most = bars.iter().map(|bar| bar.counts.delayed + bar.counts.refused).max().unwrap_or(0);
    html! {
        figure {
            figcaption { (title) }
            .bars {
                @for Bar { label, counts, value, is_chosen } in bars {
                    span.chosen[*is_chosen] { (label) }
                    div {
                        @for (class, count) in [("refused", counts.refused), ("delayed", counts.delayed)] {
                            @if count > 0 { i class=(class) style={ "width:" (share(count, most)) } {} }
                        }
                    }
                    span.number.chosen[*is_chosen] { (value) }
                }
            }
        }
    }
}
