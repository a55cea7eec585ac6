//! Whether a program printed what was expected.

use super::suite::Convention;

/// Below this, every integer is a float.
const EXACT_FLOAT_MAX: f64 = 1e15;

pub fn matches(printed: &str, expected: &str, convention: Convention) -> bool {
    let words_match = |printed: &str, expected: &str| {
        let (printed, expected) = (printed.split_whitespace(), expected.split_whitespace());
        pairwise(printed, expected, |printed, expected| are_alike(printed, expected, convention))
    };
    if convention == Convention::CodeContests {
        return words_match(&printed.to_ascii_lowercase(), &expected.to_ascii_lowercase());
    }
    pairwise(lines(printed), lines(expected), |printed, expected| match convention {
        Convention::Roll => are_alike(printed, expected, convention),
        // In a line without numbers, the spaces may be a drawing.
        _ if !expected.contains(|c: char| c.is_ascii_digit()) => printed == expected,
        _ => words_match(printed, expected),
    })
}

fn pairwise<'a>(
    mut printed: impl Iterator<Item = &'a str>,
    mut expected: impl Iterator<Item = &'a str>,
    are_alike: impl Fn(&str, &str) -> bool,
) -> bool {
    expected.all(|expected| printed.next().is_some_and(|printed| are_alike(printed, expected)))
        && printed.next().is_none()
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty())
}

fn are_alike(printed: &str, expected: &str, convention: Convention) -> bool {
    if printed == expected {
        return true;
    }
    let (Ok(given), Ok(wanted)) = (printed.parse::<f64>(), expected.parse::<f64>()) else {
        return false;
    };
    let is_integer = expected.bytes().all(|byte| b"+-0123456789".contains(&byte));
    // A real number that happens to be whole may be written either way. Other integers are exact.
    let may_be_real = convention != Convention::Roll && printed.contains('.');
    if is_integer && !(may_be_real && wanted.abs() < EXACT_FLOAT_MAX) {
        return false;
    }
    let tolerance = match convention {
        Convention::LiveCodeBench => 0.0,
        Convention::CodeContests => 1e-5,
        Convention::Apps if is_integer => 1e-5,
        Convention::Roll | Convention::Apps => 1e-8 + 1e-5 * wanted.abs(),
    };
    wanted.is_finite() && (given - wanted).abs() <= tolerance
}
