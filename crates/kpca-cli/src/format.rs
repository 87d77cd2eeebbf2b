//! Formatting of numbers, text and lists for messages.

use std::fmt::Display;
use std::ops::Range;

use kpca::internal::round_significant;
use kpca::{KernelType, Reduction};

/// Magnitudes that are formatted without an exponent.
const POSITIONAL_RANGE: Range<f64> = 1e-4..1e7;

/// Maximum number of characters of input text that a message includes.
const MAX_TEXT_CHARACTERS: usize = 60;

/// Maximum number of list items that a message includes.
pub const MAX_LISTED_ITEMS: usize = 8;

/// Truncates `text` and escapes its control characters, so that it is safe to print to a terminal.
pub fn sanitize_text(text: &str) -> String {
    let mut sanitized = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == MAX_TEXT_CHARACTERS => return sanitized + "...",
            _ if character.is_control() => sanitized.extend(character.escape_default()),
            _ => sanitized.push(character),
        }
    }
    sanitized
}

pub fn quote_text(text: &str) -> String {
    format!("\"{}\"", sanitize_text(text))
}

/// Quotes `text` as one shell argument.
pub fn quote_shell_argument(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| quote_text(text), Into::into)
}

/// Joins the first `MAX_LISTED_ITEMS` items, followed by the number of omitted items.
pub fn format_list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let first: Vec<_> =
        items.by_ref().take(MAX_LISTED_ITEMS).map(|item| item.to_string()).collect();
    let first = first.join(", ");
    match (items.next(), items.count()) {
        (None, _) => first,
        (Some(last), 0) => format!("{first}, {last}"),
        (Some(_), omitted) => format!("{first} and {} more", format_integer(omitted + 1)),
    }
}

/// Formats 1234567 as "1,234,567".
pub fn format_integer(count: usize) -> String {
    indicatif::HumanCount(count as u64).to_string()
}

/// Formats a count with its noun: "1 row", "2 rows".
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", format_integer(count), if count == 1 { "" } else { "s" })
}

pub fn format_bytes(count: usize) -> String {
    indicatif::DecimalBytes(count as u64).to_string()
}

/// Formats the name of the model's method: "PCA" or "Kernel PCA (rbf)".
pub fn format_method(model: &Reduction) -> String {
    match model.kernel().kernel_type() {
        KernelType::Linear => "PCA".into(),
        kernel_type => format!("Kernel PCA ({kernel_type})"),
    }
}

/// Formats `fraction` as a percentage with one decimal.
pub fn format_percent(fraction: f64) -> String {
    if fraction.is_nan() { "n/a".into() } else { format!("{:.1}%", 100.0 * fraction) }
}

/// Formats `fraction` as a percentage that is never rounded to 0% or 100%.
pub fn format_bounded_percent(fraction: f64) -> String {
    const ROUNDOFF_BOUND: f64 = 1e-9;
    match 100.0 * fraction {
        p if p.is_nan() => "unknown".into(),
        p if p < ROUNDOFF_BOUND => "0%".into(),
        p if p < 0.05 => "<0.1%".into(),
        p if p > 100.0 - ROUNDOFF_BOUND => "100%".into(),
        p if p >= 99.95 => ">99.9%".into(),
        _ => format_percent(fraction),
    }
}

/// Formats `value` with at most six significant digits.
pub fn format_float(value: f64) -> String {
    format_significant(value, 6)
}

/// Formats `value` with at most `digit_count` significant digits.
pub fn format_significant(value: f64, digit_count: usize) -> String {
    let rounded = round_significant(value, digit_count);
    if rounded == 0.0 || POSITIONAL_RANGE.contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_text_and_floats_are_truncated() {
        assert_eq!(format_list(1..=9), "1, 2, 3, 4, 5, 6, 7, 8, 9");
        assert_eq!(format_list(1..=2000), "1, 2, 3, 4, 5, 6, 7, 8 and 1,992 more");
        assert_eq!(sanitize_text(&"é".repeat(100)), "é".repeat(60) + "...");
        assert_eq!(format_float(0.076_923_076_9), "0.0769231");
        assert_eq!(format_float(-1.5e-9), "-1.5e-9");
    }

    #[test]
    fn integers_floats_and_percentages_are_formatted() {
        assert_eq!(format_integer(1_002_003), "1,002,003");
        let numbers = [0.1 + 0.2, -0.0, 1.5e-9, 1234.5].map(|value| format_significant(value, 3));
        assert_eq!(numbers, ["0.3", "0", "1.5e-9", "1230"]);
        let percentages = [0.0, 1e-5, 0.362, 0.99999, 1.0].map(format_bounded_percent);
        assert_eq!(percentages, ["0%", "<0.1%", "36.2%", ">99.9%", "100%"]);
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(quote_text("\x1b[31mred\n"), r#""\u{1b}[31mred\n""#);
    }
}
