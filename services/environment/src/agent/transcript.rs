//! The calls that one attempt at an episode has had answered, and the rows that they make.

use reroll_openai::Reply;
use reroll_protocol::{
    Answer, Call, CallId, CallPlace, Extension, Finish, Input, Message, Response, Turn,
};
use std::cmp::Reverse;

#[derive(Default)]
pub struct Transcript(Vec<Exchange>);

struct Exchange {
    id: CallId,
    call: Call,
    answer: Answer,
    reply: Reply,
    /// Where the part of the call begins that is new, as in [`Extension`].
    rest: usize,
    is_extended: bool,
}

impl Transcript {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, id: CallId, call: Call, answer: Answer) {
        let earlier = self.position(&call);
        earlier.into_iter().for_each(|(at, _)| self.0[at].is_extended = true);
        let reply = Reply::of(&call, &answer.response.text, answer.starts_in_reasoning);
        let rest = earlier.map_or(0, |(_, rest)| rest);
        self.0.push(Exchange { id, call, answer, reply, rest, is_extended: false });
    }

    /// The earlier call that `call` goes on from, if any.
    pub fn extension(&self, call: &Call) -> Option<(CallId, Extension)> {
        self.position(call)
            .map(|(at, rest)| (self.0[at].id, Extension { ids: self.0[at].ids(), rest }))
    }

    /// It takes the call that leaves the least to add. Of equal ones it prefers one that can still
    /// grow its row, and never goes by the order of arrival.
    fn position(&self, call: &Call) -> Option<(usize, usize)> {
        let fitting =
            self.0.iter().enumerate().filter_map(|(at, it)| Some((at, it.rest_of(call)?)));
        fitting.min_by_key(|&(at, rest)| (Reverse(rest), self.0[at].is_extended, self.0[at].id))
    }

    /// The turns row by row, and a response with all their sampled ids and the last reply's text.
    /// A call joins a row if its prompt begins with all of that row's ids, so nothing is trained on
    /// in another context than it was sampled in.
    pub fn into_turns(self) -> (Response, Vec<Turn>) {
        let mut order = Vec::from_iter(self.0.iter().enumerate());
        order.sort_by_key(|(_, it)| (it.answer.prompt_ids.len(), it.id));
        let mut rows = Vec::<(Vec<u32>, Vec<_>)>::new();
        for (number, exchange) in order {
            let grown =
                rows.iter_mut().filter(|(ids, _)| exchange.answer.prompt_ids.starts_with(ids));
            let (ids, calls) = match grown.max_by_key(|(ids, _)| ids.len()) {
                Some(row) => row,
                None => rows.push_mut(Default::default()),
            };
            calls.push((number, exchange, std::mem::replace(ids, exchange.ids()).len()));
        }
        let (mut whole, mut turns) = (Response::default(), Vec::new());
        for (row, (_, calls)) in rows.into_iter().enumerate() {
            for (number, exchange, known) in calls {
                whole.append(&exchange.answer.response);
                turns.push(exchange.turn(known, CallPlace { number, row }));
            }
        }
        if let Some(Response { text, finish, .. }) = self.0.last().map(|it| &it.answer.response) {
            (whole.text, whole.finish) = (text.clone(), *finish);
        }
        (whole, turns)
    }
}

impl Exchange {
    fn ids(&self) -> Vec<u32> {
        [&self.answer.prompt_ids[..], &self.answer.response.ids].concat()
    }

    /// Where the new part of `later` begins, if it repeats this call and its reply.
    fn rest_of(&self, later: &Call) -> Option<usize> {
        match (&self.call.input, &later.input) {
            (Input::Chat(own), Input::Chat(later)) => {
                let added = later.messages.strip_prefix(&own.messages[..])?;
                let is_alike = own.tools == later.tools && own.variables == later.variables;
                (is_alike && self.reply.is_repeated_in(added.first()?))
                    .then_some(own.messages.len() + 1)
            }
            // A text has no place for the end token.
            (Input::Text(own), Input::Text(later))
                if self.answer.response.finish != Finish::EndToken =>
            {
                let added = later.strip_prefix(own)?.strip_prefix(&self.answer.pieces.concat())?;
                Some(later.len() - added.len())
            }
            _ => None,
        }
    }

    /// `known` ids of its prompt are in its row already.
    fn turn(&self, known: usize, place: CallPlace) -> Turn {
        let Answer { prompt_ids, response, .. } = &self.answer;
        let observation = match &self.call.input {
            Input::Chat(chat) | Input::Unfinished(chat) => {
                Vec::from_iter(chat.messages[self.rest..].iter().map(describe)).join("\n")
            }
            Input::Text(text) => text[self.rest..].to_owned(),
            Input::Ids(_) => String::new(),
        };
        let calls = self.reply.calls.iter().map(|it| describe_call(&it["name"], &it["arguments"]));
        Turn {
            observation,
            prompt_ids: prompt_ids[known..].to_vec(),
            tokens: response.ids.len(),
            response: response.text.clone(),
            finish: response.finish,
            action: Some(Vec::from_iter(calls).join("\n")).filter(|it| !it.is_empty()),
            reward: 0.0,
            call: Some(place),
        }
    }
}

fn describe(message: &Message) -> String {
    let calls = message.calls().iter().map(|it| &it["function"]);
    let calls =
        calls.map(|it| describe_call(&it["name"], &reroll_protocol::decoded(&it["arguments"])));
    format!("{}: {}{}", message.role(), message.text(), Vec::from_iter(calls).join(" "))
}

fn describe_call(name: &serde_json::Value, arguments: &serde_json::Value) -> String {
    format!("{}({arguments})", name.as_str().unwrap_or_default())
}
