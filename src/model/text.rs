//! Text that strangers chose: how it is compared and how it is shown.

use std::time::Duration;

/// Lower case the way lenient parsers see it. Go's also reads U+017F as `s` and U+212A as `k`.
pub fn fold(text: &str) -> impl DoubleEndedIterator<Item = char> {
    text.chars().map(|c| match c.is_ascii() {
        true => c.to_ascii_lowercase(),
        false => c.to_uppercase().flat_map(char::to_lowercase).next().unwrap_or(c),
    })
}

/// At most `limit` bytes of `text`, cut between characters.
pub fn clip(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// Whether `c` moves the cursor, reorders its neighbours or cannot be seen.
pub fn is_deceptive(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// `text` with each deceptive character replaced, for a page or a terminal.
pub fn printable(text: &str) -> String {
    text.replace(is_deceptive, "\u{fffd}")
}

/// A wait rounded up to whole seconds, as `Retry-After` needs it.
pub fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs() + u64::from(wait.subsec_nanos() > 0)
}

/// A wait in words, rounded up: "1 second", "3 minutes".
pub fn wait_in_words(wait: Duration) -> String {
    let (count, unit) = match whole_seconds(wait).max(1) {
        seconds @ ..120 => (seconds, "second"),
        seconds @ ..7200 => (seconds.div_ceil(60), "minute"),
        seconds @ ..172_800 => (seconds.div_ceil(3600), "hour"),
        seconds => (seconds.div_ceil(86_400), "day"),
    };
    counted(count, unit)
}

/// "1 call", "2 calls".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
