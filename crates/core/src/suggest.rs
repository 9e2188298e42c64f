//! Messages for names that are not known.

/// Names longer than this are cut in messages.
const SHOWN_CHARACTERS: usize = 80;
/// At most this many known names are listed.
const SHOWN_NAMES: usize = 24;

/// `text` in quotes, escaped and cut short, so that it is safe in a terminal or a log.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Says that `name` is no known `what`, and offers the nearest of `known`, or else lists them.
#[cold]
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let typed: String = name.chars().take(SHOWN_CHARACTERS).flat_map(char::to_lowercase).collect();
    let nearest = known
        .iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, &candidate.to_lowercase()), candidate))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let advice = match nearest {
        None => "none is configured".to_owned(),
        Some((likeness, nearest)) if likeness > 0.8 => format!("did you mean {nearest:?}?"),
        Some(_) => {
            let more = if known.len() > SHOWN_NAMES { ", ..." } else { "" };
            format!("write one of: {}{more}", known[..known.len().min(SHOWN_NAMES)].join(", "))
        }
    };
    format!("unknown {what} {}; {advice}", quoted(name))
}
