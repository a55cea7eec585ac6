//! Python's format strings, as far as `agent_template` uses them.

/// Replaces each `{name}` by its value, and `{{` and `}}` by single braces. Values are never read
/// again, so an observation that holds braces stays as it is.
pub fn fill_template(
    template: &str,
    mut value_of: impl FnMut(&str) -> Option<String>,
) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some(at) = rest.find(['{', '}']) {
        filled += &rest[..at];
        let (brace, after) = rest[at..].split_at(1);
        if let Some(after) = after.strip_prefix(brace) {
            filled += brace;
            rest = after;
            continue;
        }
        let Some((name, after)) = after.split_once('}').filter(|_| brace == "{") else {
            return Err(format!("has a lone `{brace}`, which is written `{brace}{brace}`"));
        };
        filled +=
            &value_of(name).ok_or_else(|| format!("`{{{name:.60}}}` is not a placeholder"))?;
        rest = after;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubled_braces_are_text_and_values_are_not_read_again() {
        let fill = |text| fill_template(text, |name| (name == "a").then(|| "{a}".to_owned()));
        assert_eq!(fill("{{{a}}} é{a}").unwrap(), "{{a}} é{a}");
        for bad in ["{b}", "{}", "{a", "a}", "{a:>3}"] {
            assert!(fill(bad).is_err(), "{bad}");
        }
    }
}
