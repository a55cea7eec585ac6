//! `chat`: a conversation in the terminal.

use super::export::served;
use crate::args;
use crate::terminal::{notice, printable};
use anyhow::{Context, Result, bail};
use reroll_launch::preflight::LocalFiles;
use reroll_launch::served::{Served, why_ended};
use reroll_openai::{Order, Outbox, Reply, Update, Wishes};
use reroll_protocol::{Call, Chat, Failure, Finish, Input, Message};
use std::io::{self, IsTerminal, Write};

pub fn chat(args: args::Chat, files: &LocalFiles) -> Result<()> {
    let piped = (!io::stdin().is_terminal()).then(|| io::read_to_string(io::stdin()));
    let piped = piped.transpose().context(Failure::invalid("cannot read the input"))?;
    if piped.as_ref().is_some_and(|text| text.trim().is_empty()) {
        bail!(Failure::invalid("the input is empty"));
    }
    let (served, _export) = served(&args.model, files)?;
    let system = args.system.as_deref().map(|text| Message::new("system", text));
    let mut chat = Chat { messages: Vec::from_iter(system), ..Chat::default() };
    let questions: Box<dyn Iterator<Item = String>> = match piped {
        Some(text) => Box::new([text].into_iter()),
        None => Box::new(std::iter::from_fn(typed_line).filter(|line| !line.trim().is_empty())),
    };
    for question in questions {
        chat.messages.push(Message::new("user", question.trim_end_matches(['\r', '\n'])));
        let Some(reply) = answer(&served, &chat, &args)? else {
            return Err(why_ended(served.engine));
        };
        chat.messages.push(Message::new("assistant", reply.content));
    }
    Ok(())
}

/// None at the end of the input.
fn typed_line() -> Option<String> {
    let _ = write!(io::stderr(), "> ");
    io::stdin().lines().next()?.ok()
}

/// Prints the reply as it is sampled. None if the engine has ended.
fn answer(served: &Served, chat: &Chat, args: &args::Chat) -> Result<Option<Reply>> {
    let call = Call { input: Input::Chat(chat.clone()), max_tokens: None, stop: Vec::new() };
    let wishes =
        Wishes { temperature: Some(args.temperature), seed: args.seed, ..Wishes::default() };
    let (outbox, mut inbox) = Outbox::new();
    drop(served.orders.send(Order { call: call.clone(), count: 1, wishes, outbox }));
    let (mut out, mut text, mut tokens, mut starts_in_reasoning) =
        (io::stdout(), String::new(), 0, false);
    let finish = loop {
        match inbox.blocking_recv() {
            None => return Ok(None),
            Some((_, Update::Refused(refusal))) => bail!(Failure::invalid(refusal)),
            Some((_, Update::Begun(begun))) => starts_in_reasoning = begun.starts_in_reasoning,
            Some((_, Update::Finished(finish))) => break finish,
            Some((_, Update::Token(token))) if token.is_end => {}
            // Dropping the inbox ends the sampling.
            Some(_) if tokens == args.max_tokens.get() => break Finish::Length,
            Some((_, Update::Token(token))) => {
                write!(
                    out,
                    "{}",
                    if out.is_terminal() { printable(&token.text) } else { token.text.clone() }
                )?;
                out.flush()?;
                text += &token.text;
                tokens += 1;
            }
        }
    };
    writeln!(out)?;
    if finish == Finish::Length {
        notice(format!("the reply was cut off after {tokens} tokens"));
    }
    Ok(Some(Reply::of(&call, &text, starts_in_reasoning)))
}
