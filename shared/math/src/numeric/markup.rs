//! Reduces LaTeX, Markdown and Unicode spellings to one plain spelling each.

use std::sync::LazyLock;

use regex::Regex;

use crate::pattern;

/// Applied in order.
const RULES: [(&str, &str); 22] = [
    // A bare `$` is nearly always a math delimiter, so only `\$` counts as a currency.
    (r"\\(\$)|\$|\\[()\[\]]", "$1"),
    (r"\\(?:left|right|displaystyle)\b|\\!", ""),
    (r"\\[dtc]frac", r"\frac"),
    (r"\{,\}", ","),
    (r"([0-9])(?:\\,|[\u{2009}\u{202f}])([0-9]{3})", "$1,$2"),
    // Once more, because neighbouring groups share a digit.
    (r"([0-9])(?:\\,|[\u{2009}\u{202f}])([0-9]{3})", "$1,$2"),
    (r"\\[,;: ]|\\q?quad|~|[\s&&[^\n]]", " "),
    (r"\\(?:text(?:bf|it|rm|normal)?|math(?:bf|it|rm|sf)|mbox|boldsymbol|bm) *\{([^{}]*)\}", " $1"),
    (r"\\(?:textbf|mathbf|boldsymbol|bm) *\{((?:[^{}]|\{[^{}]*\})*)\}", " $1"),
    (r"([0-9])\*\*([0-9])", "$1^$2"),
    (r"\*\*|`", ""),
    (r"[−–‐‑]", "-"),
    (r"\\times|\\cdot|[×·]", "*"),
    (r"\\%", "%"),
    (r"\^ *(?:\\circ|\{ *\\circ *\})|\\degree", "°"),
    ("²", "^2"),
    ("³", "^3"),
    ("½", r"\frac{1}{2}"),
    ("¼", r"\frac{1}{4}"),
    ("¾", r"\frac{3}{4}"),
    ("⅓", r"\frac{1}{3}"),
    ("⅔", r"\frac{2}{3}"),
];

static COMPILED: LazyLock<[(Regex, &str); RULES.len()]> =
    LazyLock::new(|| RULES.map(|(source, replacement)| (pattern(source), replacement)));

pub(super) fn strip(text: &str) -> String {
    COMPILED.iter().fold(text.to_owned(), |text, (rule, replacement)| {
        rule.replace_all(&text, *replacement).into_owned()
    })
}
