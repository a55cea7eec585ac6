//! Values as Python prints them, which is how they appear inside interpolated text.

use crate::node::Data;

pub(super) fn print(data: &Data) -> String {
    match data {
        Data::Null => "None".into(),
        Data::Bool(true) => "True".into(),
        Data::Bool(false) => "False".into(),
        Data::Int(int) => int.to_string(),
        Data::Float(float) => print_float(*float),
        Data::Text(text) | Data::Template(text) => text.clone(),
        Data::List(items) => {
            let items: Vec<_> = items.iter().map(|item| quoted(&item.data)).collect();
            format!("[{}]", items.join(", "))
        }
        Data::Map(map) => {
            let entries: Vec<_> =
                map.iter().map(|(key, node)| format!("'{key}': {}", quoted(&node.data))).collect();
            format!("{{{}}}", entries.join(", "))
        }
    }
}

fn quoted(data: &Data) -> String {
    match data {
        Data::Text(text) => format!("'{text}'"),
        other => print(other),
    }
}

/// Rust's `{:?}` turns to exponents at the same sizes as Python, which signs and pads them.
fn print_float(float: f64) -> String {
    let text = format!("{float:?}").to_lowercase();
    let Some((mantissa, exponent)) = text.split_once('e') else { return text };
    match exponent.strip_prefix('-') {
        Some(digits) => format!("{mantissa}e-{digits:0>2}"),
        None => format!("{mantissa}e+{exponent:0>2}"),
    }
}
