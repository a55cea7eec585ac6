//! Finds the code in a response.

use super::suite::{Suite, definitions};
use crate::text::{after_reasoning, pattern};
use regex::Regex;
use reroll_protocol::{Finish, Response};
use std::sync::LazyLock;

const SOLUTION_START: &str = "<|begin_of_solution|>";
const SOLUTION_END: &str = "<|end_of_solution|>";
const FENCE: &str = "```";
pub const PYTHON: &str = "python";

pub struct Solution<'a> {
    pub code: String,
    /// The language, named as SandboxFusion names it.
    pub language: &'static str,
    pub is_fenced: bool,
    /// The answer as it was written, for tests that read text. Otherwise empty.
    pub text: &'a str,
}

struct Block<'a> {
    tag: String,
    indent: usize,
    lines: Vec<&'a str>,
}

impl<'a> Solution<'a> {
    pub fn find(prompt: &str, response: &'a Response, suite: &Suite) -> Option<Self> {
        let text = after_reasoning(prompt, &response.text)?;
        let text = text.rsplit(SOLUTION_START).next()?.split(SOLUTION_END).next()?;
        if response.finish == Finish::Length || text.trim().is_empty() {
            return None;
        }
        if suite.reads_text {
            let text = text.trim();
            return Some(Self { code: String::new(), language: PYTHON, is_fenced: true, text });
        }
        let blocks = blocks(text)?;
        let (code, language) = match blocks.is_empty() {
            true => (text.to_owned(), PYTHON),
            false => choose(&blocks, suite)?,
        };
        let first_line = code.lines().find(|line| !line.trim().is_empty())?;
        let indent = &first_line[..first_line.len() - first_line.trim_start().len()];
        let flush = dedent(&code, indent);
        let is_body = suite.prefix_is_stub && !indent.is_empty() && !is_whole(&flush, suite);
        let code = if is_body { format!("{}\n{code}", suite.prefix) } else { flush };
        Some(Self { code, language, is_fenced: !blocks.is_empty(), text: "" })
    }
}

fn dedent(code: &str, indent: &str) -> String {
    let lines = code.lines().map(|line| match line.trim().is_empty() {
        true => Some(line),
        false => line.strip_prefix(indent),
    });
    let lines: Option<Vec<_>> = lines.collect();
    lines.map_or_else(|| code.to_owned(), |lines| lines.join("\n")).trim_start().to_owned()
}

/// Whether it defines the function under test, and is not that function's body.
fn is_whole(code: &str, suite: &Suite) -> bool {
    let outermost = || code.lines().filter(|line| !line.starts_with([' ', '\t']));
    outermost().flat_map(definitions).any(|name| suite.uses(name))
        && !outermost().any(|line| line.starts_with("return"))
}

/// The last block, passing over those that look like tests, an example of use or output.
fn choose(blocks: &[Block<'_>], suite: &Suite) -> Option<(String, &'static str)> {
    static READS_INPUT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"input *\(|(?i:stdin)|open\(0|cin *>>|scanf|System\.in|fmt\.Scan|gets\.")
    });
    let is_program = suite.runs_program();
    let runnable = blocks.iter().filter_map(|block| {
        let language = language(&block.tag).filter(|name| is_program || *name == PYTHON)?;
        Some((block.lines.join("\n"), language, !block.tag.is_empty()))
    });
    let (code, language, _) = runnable.max_by_key(|(code, _, is_tagged)| match is_program {
        true => (READS_INPUT.is_match(code), false, *is_tagged),
        false => {
            let is_tested = definitions(code).any(|name| suite.uses(name));
            (is_tested, definitions(code).next().is_some(), *is_tagged)
        }
    })?;
    Some((code, language))
}

fn language(tag: &str) -> Option<&'static str> {
    Some(match tag {
        "" | "python" | "python3" | "py" => PYTHON,
        "cpp" | "c++" => "cpp",
        "java" => "java",
        "javascript" | "js" => "nodejs",
        "ruby" => "ruby",
        "go" => "go",
        _ => return None,
    })
}

/// The fenced code blocks. `None` if the last one is never closed, unless its fence is a stray one
/// after a whole block. Models open a fence after a sentence, and close it after code, so neither
/// needs its own line.
fn blocks(text: &str) -> Option<Vec<Block<'_>>> {
    let (mut closed, mut open) = (Vec::new(), None::<Block<'_>>);
    for line in text.lines() {
        let indent = line.len() - line.trim_start_matches(' ').len();
        if let Some(block) = &mut open {
            let line = &line[indent.min(block.indent)..];
            match line.trim_end().strip_suffix(FENCE) {
                Some(code) => {
                    block.lines.push(code.trim_end_matches('`'));
                    closed.extend(open.take());
                }
                None => block.lines.push(line),
            }
        } else if let Some((before, tag)) = line.split_once(FENCE) {
            let tag = tag.trim_start_matches('`').trim().to_lowercase();
            let is_alone = before.trim().is_empty();
            if !tag.contains(FENCE) && (is_alone || language(&tag).is_some()) {
                open =
                    Some(Block { tag, indent: if is_alone { indent } else { 0 }, lines: vec![] });
            }
        }
    }
    let is_stray = |block: Block<'_>| block.tag.is_empty() && !closed.is_empty();
    open.is_none_or(is_stray).then_some(closed)
}
