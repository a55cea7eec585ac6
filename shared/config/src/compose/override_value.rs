//! The value of a `key=value` argument, in Hydra's grammar. It is not YAML: `yes` is text.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::interpolate::closing_brace;
use crate::error::Place;
use crate::node::{Data, MAX_DEPTH, Node};

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let (whole, digits) = ("(0|[1-9](_?[0-9])*)", "[0-9](_?[0-9])*");
    let mantissa = format!(r"{whole}(\.({digits})?)?|\.{digits}");
    Regex::new(&format!("^[-+]?(({mantissa})(e[-+]?{digits})?|inf|nan)$")).expect("a valid pattern")
});

/// The error says what is wrong without quoting the value, which may be a secret.
pub(super) fn parse(text: &str) -> Result<Node, &'static str> {
    let mut scanner = Scanner { rest: text };
    let value = scanner.value(0)?;
    match scanner.rest.trim_start().chars().next() {
        None => Ok(value),
        Some(',') => Err("a comma outside brackets is a sweep, which needs `reroll run -m`"),
        Some(_) => Err("the value has a parenthesis, bracket or quote where none can be"),
    }
}

/// The text of each value in a sweep's `a,b,c`.
pub(crate) fn alternatives(text: &str) -> Result<Vec<&str>, &'static str> {
    let (mut scanner, mut found) = (Scanner { rest: text }, Vec::new());
    loop {
        let start = scanner.rest;
        scanner.value(0)?;
        found.push(start[..start.len() - scanner.rest.len()].trim());
        if !scanner.eat(',') {
            break;
        }
    }
    match found.len() {
        _ if !scanner.rest.is_empty() => Err("a sweep is `a,b`, `choice(a,b)` or `range(1,4)`"),
        2.. if found.contains(&"") => Err("a sweep has an empty value"),
        _ => Ok(found),
    }
}

struct Scanner<'a> {
    rest: &'a str,
}

impl Scanner<'_> {
    fn eat(&mut self, wanted: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Result<Node, &'static str> {
        let data = if depth > MAX_DEPTH {
            return Err("the value is nested too deep");
        } else if self.eat('[') {
            Data::List(self.items(']', |this| this.value(depth + 1))?)
        } else if self.eat('{') {
            Data::Map(IndexMap::from_iter(self.items('}', |this| this.entry(depth + 1))?))
        } else if let Some(text) = self.quoted()? {
            Data::written(text)
        } else {
            primitive(self.bare(None)?)
        };
        Ok(Node::new(data, &Place::CommandLine))
    }

    fn items<T>(
        &mut self,
        close: char,
        item: impl Fn(&mut Self) -> Result<T, &'static str>,
    ) -> Result<Vec<T>, &'static str> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return Err("a list or map is not closed, or lacks a comma");
            }
            if self.rest.trim_start().starts_with([',', close]) {
                return Err("a list or map has an empty item");
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn entry(&mut self, depth: usize) -> Result<(String, Node), &'static str> {
        let key = match self.quoted()? {
            Some(key) => key,
            None => self.bare(Some(':'))?,
        };
        if key.is_empty() || !self.eat(':') {
            return Err("a map is written `{key:value,key:value}`");
        }
        Ok((key, self.value(depth)?))
    }

    /// Backslashes are plain text unless a quote follows them.
    fn quoted(&mut self) -> Result<Option<String>, &'static str> {
        let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            let (before, after) = self.rest.split_once(quote).ok_or("a quote is not closed")?;
            let literal = before.trim_end_matches('\\').len();
            let backslashes = before.len() - literal;
            text += &before[..literal + backslashes / 2];
            self.rest = after;
            if backslashes.is_multiple_of(2) {
                return Ok(Some(text));
            }
            text.push(quote);
        }
    }

    fn bare(&mut self, stop: Option<char>) -> Result<String, &'static str> {
        let mut text = String::new();
        while let Some(next) = self.rest.chars().next() {
            let mut length = next.len_utf8();
            if let Some(inside) = self.rest.strip_prefix("${") {
                length = "${}".len() + closing_brace(inside).ok_or("a `${` is never closed")?;
            } else if next == '\\' && self.rest[1..].starts_with(|c| r"\()[]{}:=, ".contains(c)) {
                self.rest = &self.rest[1..];
            } else if ",()[]{}'\"".contains(next) || Some(next) == stop {
                break;
            }
            let (taken, rest) = self.rest.split_at(length);
            text += taken;
            self.rest = rest;
        }
        Ok(text.trim_end().into())
    }
}

fn primitive(text: String) -> Data {
    let number = |word: &str| {
        let digits = word.replace('_', "");
        digits.parse().map(Data::Int).or_else(|_| digits.parse().map(Data::Float)).ok()
    };
    match text.to_ascii_lowercase().as_str() {
        "null" => Data::Null,
        "true" => Data::Bool(true),
        "false" => Data::Bool(false),
        word => {
            NUMBER.is_match(word).then(|| number(word)).flatten().unwrap_or(Data::written(text))
        }
    }
}
