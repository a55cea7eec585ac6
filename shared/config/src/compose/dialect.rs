//! What an unquoted scalar means to ROLL: YAML 1.1 without timestamps, and with `1e-6` a float.

use std::sync::LazyLock;

use regex::Regex;

use crate::node::Data;

static INT: LazyLock<Regex> = LazyLock::new(|| {
    let forms = ["0b[01_]+", "0x[0-9a-fA-F_]+", "0[0-7_]*", "[1-9][0-9_]*(:[0-5]?[0-9])*"];
    Regex::new(&format!("^[-+]?({})$", forms.join("|"))).expect("a valid pattern")
});

static FLOAT: LazyLock<Regex> = LazyLock::new(|| {
    let (digits, exponent) = ("[-+]?[0-9][0-9_]*", "[eE][-+]?[0-9]+");
    let forms = [
        format!(r"{digits}\.[0-9_]*({exponent})?"),
        format!("{digits}{exponent}"),
        format!(r"{digits}(:[0-5]?[0-9])+\.[0-9_]*"),
        r"\.[0-9][0-9_]*([eE][-+][0-9]+)?".into(),
    ];
    Regex::new(&format!("^({})$", forms.join("|"))).expect("a valid pattern")
});

pub(super) fn plain_scalar(text: &str) -> Data {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Data::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Data::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Data::Bool(false)
        }
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Data::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Data::Float(f64::NEG_INFINITY),
        ".nan" | ".NaN" | ".NAN" => Data::Float(f64::NAN),
        _ => number(text).unwrap_or_else(|| Data::written(text.into())),
    }
}

fn number(text: &str) -> Option<Data> {
    let is_int = INT.is_match(text);
    if !is_int && !FLOAT.is_match(text) {
        return None;
    }
    let sign: i8 = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.trim_start_matches(['-', '+']).replace('_', "");
    if is_int && let Some(int) = unsigned_int(&digits) {
        return Some(Data::Int(int * i128::from(sign)));
    }
    let in_base_60 = |sum: f64, part: &str| Some(sum * 60.0 + part.parse::<f64>().ok()?);
    Some(Data::Float(digits.split(':').try_fold(0.0, in_base_60)? * f64::from(sign)))
}

fn unsigned_int(digits: &str) -> Option<i128> {
    for (prefix, radix) in [("0b", 2), ("0x", 16), ("0", 8)] {
        if let Some(rest) = digits.strip_prefix(prefix).filter(|rest| !rest.is_empty()) {
            return i128::from_str_radix(rest, radix).ok();
        }
    }
    digits
        .split(':')
        .try_fold(0i128, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?))
}
