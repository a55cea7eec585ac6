//! What several graders read from a response's text.

const REASONING_START: &str = "<think>";
const REASONING_END: &str = "</think>";

/// `None` if reasoning that the prompt or the response opened is never closed.
pub fn after_reasoning<'a>(prompt: &str, response: &'a str) -> Option<&'a str> {
    let text = match response.rsplit_once(REASONING_END) {
        Some((_, text)) => text,
        None if prompt.trim_end().ends_with(REASONING_START) => return None,
        None => response,
    };
    (!text.contains(REASONING_START)).then_some(text)
}
