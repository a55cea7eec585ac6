//! Whether a program printed what was expected.

pub fn matches(printed: &str, expected: &str) -> bool {
    let (printed, expected) = (lines(printed), lines(expected));
    let is_integer = |line: &str| line.bytes().all(|byte| b"+-0123456789".contains(&byte));
    let is_alike = |(printed, expected): (&&str, &&str)| {
        printed == expected || !is_integer(expected) && is_close(printed, expected)
    };
    printed.len() == expected.len() && printed.iter().zip(&expected).all(is_alike)
}

fn lines(text: &str) -> Vec<&str> {
    text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect()
}

fn is_close(printed: &str, expected: &str) -> bool {
    let (Ok(printed), Ok(expected)) = (printed.parse::<f64>(), expected.parse::<f64>()) else {
        return false;
    };
    expected.is_finite() && (printed - expected).abs() <= 1e-8 + 1e-5 * expected.abs()
}
