//! The live view: the zones, a chart of the chosen one or of all, and the keys refused most.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, RenderDirection, Row, Sparkline, Table, TableState};
use ratatui::{DefaultTerminal, Frame};
use ratezone::Limiter;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::board::{Board, COLUMNS, KEY_COLUMNS, Trend, brief};
use crate::control::watch::recent::HIDDEN;
use crate::control::watch::shown;

/// The rates that have charts, as the first of the board's.
const CHARTS: [(&str, Color); 2] = [("allowed", Color::Green), ("refused", Color::Red)];
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// How soon a signal is noticed.
const PATIENCE: Duration = Duration::from_millis(250);

struct Screen {
    board: Board,
    chosen: TableState,
    is_paused: bool,
    /// Why the last look failed.
    failure: Option<String>,
}

pub(super) fn run(limiter: &Limiter, board: Board, interval: Duration) -> io::Result<()> {
    // Ending on the spot would leave the terminal raw.
    let must_stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, must_stop.clone())?;
    }
    let screen = Screen { board, chosen: TableState::new(), is_paused: false, failure: None };
    let shown = ratatui::try_init()
        .and_then(|terminal| screen.run(terminal, limiter, interval, &must_stop));
    shown.and(ratatui::try_restore())
}

impl Screen {
    fn run(
        mut self,
        mut terminal: DefaultTerminal,
        limiter: &Limiter,
        interval: Duration,
        must_stop: &AtomicBool,
    ) -> io::Result<()> {
        let (mut due, mut has_changed) = (Instant::now() + interval, true);
        while !must_stop.load(Relaxed) {
            if std::mem::take(&mut has_changed) {
                terminal.draw(|frame| self.draw(frame))?;
            }
            // Given no time at all, it would not look for keys.
            let wait = due.saturating_duration_since(Instant::now());
            if event::poll(wait.clamp(Duration::from_millis(1), PATIENCE))? {
                if !self.obey(&event::read()?) {
                    break;
                }
                has_changed = true;
            }
            if Instant::now() >= due {
                if !self.is_paused {
                    self.failure = self.board.update(limiter).err().map(|it| it.to_string());
                }
                (due, has_changed) = (Instant::now() + interval, true);
            }
        }
        Ok(())
    }

    /// Says whether to go on.
    fn obey(&mut self, event: &Event) -> bool {
        let (Some(key), chosen) = (event.as_key_press_event(), self.chosen.selected()) else {
            return true;
        };
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char(' ' | 'p') => self.is_paused ^= true,
            KeyCode::Down | KeyCode::Char('j') => self.chosen.select_next(),
            KeyCode::Up | KeyCode::Char('k') => {
                self.chosen.select(chosen.and_then(|row| row.checked_sub(1)));
            }
            _ => {}
        }
        true
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let height = frame.area().height;
        let [zones, charts, keys, footer] = Layout::vertical([
            Constraint::Length((self.board.zones.len() as u16 + 1).min(height / 2)),
            Constraint::Length(if height < 20 { 0 } else { (height / 5).min(8) }),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(frame.area());
        self.draw_zones(frame, zones);
        let chosen = self.chosen.selected().and_then(|row| self.board.zones.get(row));
        self.draw_charts(frame, charts, chosen);
        self.draw_keys(frame, keys, chosen.map(|zone| zone.stats.name.as_str()));
        let help = "q quit   ↑↓ choose a zone   space pause   ~ from a sample";
        let line = match (&self.failure, self.is_paused) {
            (Some(failure), _) => Line::from(shown::escaped(failure)).red(),
            (_, true) => Line::from("paused; space goes on").yellow(),
            _ => Line::from(help).dim(),
        };
        frame.render_widget(line, footer);
    }

    /// On a narrow terminal, columns give way to the sparklines.
    fn draw_zones(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let mut names = COLUMNS.to_vec();
        let mut rows: Vec<_> = self.board.zones.iter().map(Trend::cells).collect();
        let spare = |names: &[&str], rows: &[Vec<String>]| {
            let taken = widths(names, rows).iter().map(|width| width + 2).sum::<usize>();
            usize::from(area.width).saturating_sub(taken + 2) / 2
        };
        for lesser in [">NEAR/S", ">EVICTED/S", "LIMIT"] {
            let column = names.iter().position(|name| *name == lesser);
            if let Some(column) = column.filter(|_| spare(&names, &rows) < 8) {
                names.remove(column);
                rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        let length = spare(&names, &rows);
        let widths = widths(&names, &rows).into_iter().chain([length; 2]);
        let rows = rows.into_iter().zip(&self.board.zones).map(|(cells, zone)| {
            let lines = CHARTS.iter().enumerate().map(|(rate, &(_, color))| {
                Line::from(sparkline(zone, rate, length)).fg(color).right_aligned()
            });
            let style = if zone.fill() > 1.0 { Style::new().yellow() } else { Style::new() };
            Row::new(aligned(&names, cells).chain(lines)).style(style)
        });
        let titles = [&names[..], &[">ALLOWED", ">REFUSED"]].concat();
        let table = table(&titles, rows, widths).row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, area, &mut self.chosen);
    }

    fn draw_charts(&self, frame: &mut Frame<'_>, area: Rect, chosen: Option<&Trend>) {
        let zones = chosen.map_or(&self.board.zones[..], std::slice::from_ref);
        let name = chosen.map_or("all zones".to_owned(), |zone| shown::escaped(&zone.stats.name));
        let areas = Layout::horizontal([Constraint::Fill(1); 2]).spacing(2).split(area);
        for (rate, (&area, (what, color))) in areas.iter().zip(CHARTS).enumerate() {
            let sum = |age| zones.iter().filter_map(|it| Some(it.history.get(age)?[rate])).sum();
            let values: Vec<f64> = (0..area.width.into()).map(sum).collect();
            let peak = brief(values.iter().copied().fold(0.0, f64::max));
            let chart = Sparkline::default()
                .block(heading(format!("{name}: {what}, peak {peak}/s")))
                .data(values.iter().map(|value| (value * 10.0).ceil() as u64))
                .direction(RenderDirection::RightToLeft)
                .style(color);
            frame.render_widget(chart, area);
        }
    }

    fn draw_keys(&self, frame: &mut Frame<'_>, area: Rect, zone: Option<&str>) {
        let span = shown::span(self.board.recent.span());
        let block = heading(format!("refused most in the last {span}"));
        let inside = block.inner(area);
        frame.render_widget(block, area);
        let rows = self.board.key_rows(zone, inside.height.into());
        if rows.is_empty() {
            let why = if self.board.recent.is_hidden { HIDDEN } else { "no key" };
            return frame.render_widget(Line::from(why).dim(), inside);
        }
        // The key comes last, and is cut to what the others leave.
        let mut widths = widths(&KEY_COLUMNS[..KEY_COLUMNS.len() - 1], &rows);
        let taken = widths.iter().map(|width| width + 2).sum();
        widths.push(usize::from(inside.width).saturating_sub(taken));
        let rows = rows.into_iter().map(|cells| Row::new(aligned(&KEY_COLUMNS, cells)));
        frame.render_widget(table(&KEY_COLUMNS, rows, widths), inside);
    }
}

fn heading(title: String) -> Block<'static> {
    let block = Block::new().borders(Borders::TOP).style(Color::Reset);
    block.border_style(Color::DarkGray).title(Line::from(title + " ").fg(Color::Reset))
}

fn widths(names: &[&str], rows: &[Vec<String>]) -> Vec<usize> {
    let width = |(column, name): (usize, &&str)| {
        let cells = rows.iter().map(|row| row[column].chars().count());
        cells.fold(name.trim_start_matches('>').len(), usize::max)
    };
    names.iter().enumerate().map(width).collect()
}

fn aligned(names: &[&str], cells: Vec<String>) -> impl Iterator<Item = Line<'static>> {
    cells.into_iter().zip(names).map(|(cell, name)| match name.starts_with('>') {
        true => Line::from(cell).right_aligned(),
        false => Line::from(cell),
    })
}

fn table<'a>(
    names: &[&str],
    rows: impl Iterator<Item = Row<'a>>,
    widths: impl IntoIterator<Item = usize>,
) -> Table<'a> {
    let titles = names.iter().map(|name| name.trim_start_matches('>').to_owned()).collect();
    let widths = widths.into_iter().map(|width| Constraint::Length(width as u16));
    Table::new(rows, widths).header(Row::new(aligned(names, titles)).bold()).column_spacing(2)
}

/// One rate of `zone`, scaled to its own peak, with the newest on the right.
fn sparkline(zone: &Trend, rate: usize, length: usize) -> String {
    let values = zone.history.iter().take(length).map(|rates| rates[rate]);
    let peak = values.clone().fold(0.0, f64::max);
    let bar = |value: f64| match value {
        0.0 => ' ',
        _ => BARS[((value / peak * 8.0).ceil() as usize).clamp(1, 8) - 1],
    };
    values.rev().map(bar).collect()
}
