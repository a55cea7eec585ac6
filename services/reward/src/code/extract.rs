//! Finds the code in a response.

use super::suite::Suite;
use crate::text::after_reasoning;
use reroll_protocol::{Finish, Response};

const SOLUTION_START: &str = "<|begin_of_solution|>";
const SOLUTION_END: &str = "<|end_of_solution|>";
const FENCE: &str = "```";
pub const PYTHON: &str = "python";

pub struct Solution<'a> {
    pub code: String,
    /// By a sandbox server's name for it.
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
            false => choose(&blocks, suite.runs_program())?,
        };
        let first_line = code.lines().find(|line| !line.trim().is_empty())?;
        let code = match first_line.starts_with([' ', '\t']) {
            true if suite.prefix_is_stub => format!("{}\n{code}", suite.prefix),
            _ => code.trim_start().to_owned(),
        };
        Some(Self { code, language, is_fenced: !blocks.is_empty(), text: "" })
    }
}

/// The last block, passing over those that look like an example of use or of output.
fn choose(blocks: &[Block<'_>], is_program: bool) -> Option<(String, &'static str)> {
    let defines = |line: &&str| {
        ["def ", "async def ", "class "].iter().any(|word| line.trim_start().starts_with(word))
    };
    let runnable = blocks.iter().filter_map(|block| Some((block, language(&block.tag)?)));
    let (block, language) =
        runnable.filter(|(_, language)| is_program || *language == PYTHON).max_by_key(
            |(block, _)| (is_program || block.lines.iter().any(defines), !block.tag.is_empty()),
        )?;
    Some((block.lines.join("\n"), language))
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

/// `None` if the last one is never closed. Models open a fence after a sentence, and close it after
/// code, so neither needs a line of its own.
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
    open.is_none().then_some(closed)
}
