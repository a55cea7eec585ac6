//! Detects answers that a spreadsheet program has silently changed, and rows of totals.

use std::sync::LazyLock;

use regex::Regex;

const MONTH: &str = "(jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])";
const TOTALS: &str = "((grand|sub)[ -]?)?totals?|sum|average|mean|count|summe|gesamt|合计|总计";

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^(?i:{pattern})$")).expect("a valid pattern")
}

/// Why an answer may not be the one that was typed. A full date is a possible answer, unless it
/// has to be a number.
pub(super) fn mangled_answer(cell: &str, is_math: bool) -> Option<&'static str> {
    const DATE: &str = "looks like a date that a spreadsheet has made of a fraction or a range; \
                        format the column as text, and type it again";
    static SHORT_DATE: LazyLock<Regex> = LazyLock::new(|| {
        whole(&format!(r"\d\d?(-|\. ){MONTH}(-\d\d)?|{MONTH}-\d\d?|\d\d?月\d\d?日"))
    });
    static FULL_DATE: LazyLock<Regex> = LazyLock::new(|| {
        whole(r"(\d\d?[/.]\d\d?[/.](19|20)\d\d|(19|20)\d\d[-/]\d\d?[-/]\d\d?)([ T]0?0:00(:00)?)?")
    });
    static DECIMAL_COMMA: LazyLock<Regex> =
        LazyLock::new(|| whole(r"[-+]?\d+(\.\d{3})*,\d+(e[-+]\d+)? ?[%€]?"));
    static THOUSANDS: LazyLock<Regex> = LazyLock::new(|| whole(r"[-+]?[1-9]\d{0,2},\d{3} ?[%€]?"));
    static ROUNDED: LazyLock<Regex> =
        LazyLock::new(|| whole(r"-?\d\.(\d\d|\d{5})(?-i:E)\+[1-9]\d"));
    static ERROR: LazyLock<Regex> = LazyLock::new(|| whole(r"#{3,}|#(spill|calc)!|err:\d{3}"));
    if SHORT_DATE.is_match(cell) || is_math && FULL_DATE.is_match(cell) {
        Some(DATE)
    } else if DECIMAL_COMMA.is_match(cell) && !THOUSANDS.is_match(cell) {
        Some(
            "may have a decimal comma; write a number with a decimal point, or a list with a space after the comma",
        )
    } else if ROUNDED.is_match(cell) {
        Some(
            "looks like a long number that a spreadsheet has rounded; format the column as text, and type it again",
        )
    } else {
        ERROR.is_match(cell).then_some("stands for a missing value")
    }
}

/// The label of a row that only sums up the others: it has nothing else but numbers.
pub(super) fn totals_label<'a>(cells: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| whole(&format!(r"({TOTALS}) ?:?")));
    let mut words = cells.map(str::trim).filter(|cell| cell.contains(char::is_alphabetic));
    words.next().filter(|first| LABEL.is_match(first) && words.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangled_answers_are_told_from_meant_ones() {
        let mangled = "2,5|-0,125|1234,567|1.234,5|2-Jan|02. Mär|Jan-50|1/2/2026|2026-01-02 00:00:00|1.23457E+15|####";
        mangled.split('|').for_each(|cell| assert!(mangled_answer(cell, true).is_some(), "{cell}"));
        let meant = "2.5|12.0|1,234|1,234,567|2, 5|(2,5)|1,2,3|1/2|6.02e23|1E+15|May|2 January|3-4";
        meant.split('|').for_each(|cell| assert_eq!(mangled_answer(cell, true), None, "{cell}"));
        assert_eq!(mangled_answer("2026-01-02", false), None);
    }

    #[test]
    fn a_row_of_totals_has_its_label_and_numbers_alone() {
        let label = |row: &'static str| totals_label(row.split('|'));
        assert_eq!(label("|Grand Total:|1,204.5|"), Some("Grand Total:"));
        assert_eq!([label("Total|Summe"), label("Total of 2 and 3|5"), label("7|12")], [None; 3]);
    }
}
