//! The math reward: 1 if the final answer is the ground truth's number, else 0.

use reroll_config::Reward;
use reroll_protocol::{Finish, Prompt, Reason, Response, Verdict};
use reroll_text::Number;

use crate::Grader;

const REASONING_START: &str = "<think>";
const REASONING_END: &str = "</think>";
const BOX_COMMANDS: [&str; 2] = [r"\boxed", r"\fbox"];

/// Takes the last box after the reasoning or, unless `require_box` is set, the last number.
/// It makes a few passes over the text and a bounded amount of arithmetic, so it needs no clock.
pub struct MathGrader;

impl Grader for MathGrader {
    fn grade(
        &mut self,
        settings: &Reward,
        prompt: &Prompt,
        response: &Response,
    ) -> Result<Verdict, String> {
        let Some(gold) = Number::parse(&prompt.ground_truth) else {
            return Err(format!("the ground truth `{:.80}` is not a number", prompt.ground_truth));
        };
        let reason = judge(settings, prompt, response, &gold).unwrap_or(Reason::NoAnswer);
        Ok(Verdict { score: Some(if reason == Reason::Correct { 1.0 } else { 0.0 }), reason })
    }
}

/// `None` if the response gives no answer.
fn judge(settings: &Reward, prompt: &Prompt, response: &Response, gold: &Number) -> Option<Reason> {
    if response.finish == Finish::Length {
        return None;
    }
    let text = after_reasoning(&prompt.text, &response.text)?;
    let last_box =
        BOX_COMMANDS.iter().filter_map(|command| Some(text.rfind(command)? + command.len())).max();
    let answer = match last_box {
        Some(start) => Number::parse(box_content(&text[start..])?),
        None if settings.require_box => return None,
        None => Some(Number::last_in(text)?),
    };
    Some(if answer.is_some_and(|answer| answer.matches(gold)) {
        Reason::Correct
    } else {
        Reason::Wrong
    })
}

/// `None` if reasoning that the prompt or the response opened is never closed.
fn after_reasoning<'a>(prompt: &str, response: &'a str) -> Option<&'a str> {
    let text = match response.rsplit_once(REASONING_END) {
        Some((_, text)) => text,
        None if prompt.trim_end().ends_with(REASONING_START) => return None,
        None => response,
    };
    (!text.contains(REASONING_START)).then_some(text)
}

/// The argument of a box command, unless it is empty or unclosed.
fn box_content(text: &str) -> Option<&str> {
    let Some(inside) = text.trim_start().strip_prefix('{') else {
        // `$\boxed 5$` needs no braces.
        return text.split_once('$').map(|(content, _)| content);
    };
    let mut depth = 1_usize;
    let end = inside.find(|c| {
        depth = depth + usize::from(c == '{') - usize::from(c == '}');
        depth == 0
    })?;
    Some(inside[..end].trim()).filter(|content| !content.is_empty())
}
