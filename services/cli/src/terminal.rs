//! Text for people. It may come from a model or a data file, so it never carries control codes.

use std::io::{self, Write};

/// Keeps line breaks, and spells out every other control character.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if character == '\n' || !character.is_control() => shown.push(character),
            _ => shown.extend(character.escape_default()),
        }
    }
    shown
}

pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// A closed or full stderr must not end a run.
pub fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn notice(text: String) {
    say(&format!("note: {text}"));
}

/// Prints data. It goes to stdout, while progress and notices go to stderr.
pub fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

pub fn print_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_are_spelled_out() {
        assert_eq!(super::one_line("é\u{1b}[2J\r\n\u{9b}"), "é\\u{1b}[2J\\r\\n\\u{9b}");
    }
}
