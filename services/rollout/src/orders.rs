//! Serves the orders of `reroll api` and `reroll chat`. They join the batch as they come.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;

use reroll_config::{ModelRole, Sampling};
use reroll_model::{ActiveRole, Backend, Choices, Drawn, Row, TaskThreads, WeightStore, Work};
use reroll_openai::{Begun, Order, Outbox, Token, Update, Wishes};
use reroll_protocol::{
    Digest, Failure, Finish, Input, Job, Policy, PolicyVersion, Refusal, Response,
};
use reroll_text::{Pieces, PolicyText, Tokenizer};

use crate::generate::{Feed, Generation};
use crate::prompt::{Prompted, tokenize};
use crate::request::Request;
use crate::scheduler::Slot;
use crate::source::{Engine, Sources};
use crate::{Servers, stepper::Memory};

/// The sequences that a GPU keeps room for. The budget of tokens decides how many run.
const SEQUENCES: usize = 256;

/// Serves the job's model until nobody can send an order any more. `on_ready` is called once the
/// model is loaded.
pub fn serve_orders(
    job: &Job<'_>,
    inbox: Receiver<Order>,
    on_ready: impl FnOnce(),
) -> Result<(), Failure> {
    let (assignment, config, inputs) =
        (job.assignment, job.assignment.config(), job.assignment.inputs());
    let _threads = TaskThreads::start(assignment)?;
    let mut sources = Sources::new(WeightStore::in_memory(), Servers::default());
    let policy = Policy { version: PolicyVersion(0), digest: inputs.model.digest() };
    let mut source = sources.get(assignment, policy)?;
    let (budget_tokens, context) = (config.rollout_token_budget, config.sequence_length());
    let mut text = PolicyText::load(config, inputs, assignment.started_ms)?;
    text.tokenizer = text.tokenizer.giving_up_after(context);
    let template = config.default_template();
    let mut feed =
        Orders { inbox, text, template, context, model: None, open: BTreeMap::new(), groups: 0 };

    if let Engine::BuiltIn(role) = &mut source.engine {
        let backend = Backend::choose(config.placement(ModelRole::ActorInfer))?;
        let work =
            Work::Generation { tokens: budget_tokens, sequences: SEQUENCES, length: context };
        let model = role.activate(backend, work, 0)?;
        on_ready();
        let generation =
            Generation { tokenizer: source.tokenizer, log_prob_temperature: 1.0, budget_tokens };
        let mut feed = Orders { model: Some(&model), ..feed };
        return generation.run((&model, context), &mut Memory::default(), &mut feed);
    }

    // A server starts with its first request.
    let first = Sampling { max_new_tokens: 1, ..config.sampling() };
    let first = Request::new(vec![0], "the first request".to_owned(), first, [0; 5]);
    source.generate(job, &[first], &mut Memory::default())?;
    on_ready();
    while let Some(requests) = feed.requests(true)? {
        let groups = source.generate(job, &requests, &mut Memory::default())?;
        for (group, responses) in (feed.groups - groups.len()..).zip(groups) {
            for (sample, response) in responses.into_iter().enumerate() {
                feed.whole(Slot { group, sample }, response)?;
            }
        }
    }
    Ok(())
}

struct Orders<'a> {
    inbox: Receiver<Order>,
    text: PolicyText,
    template: &'a str,
    context: usize,
    /// None if an outside engine samples.
    model: Option<&'a ActiveRole<'a>>,
    open: BTreeMap<Slot, (Outbox, Pieces)>,
    /// The requests so far.
    groups: usize,
}

impl Feed for Orders<'_> {
    fn requests(&mut self, is_idle: bool) -> Result<Option<Vec<Request>>, Failure> {
        let Ok(first) = is_idle.then(|| self.inbox.recv()).transpose() else { return Ok(None) };
        let mut requests = Vec::new();
        for order in Vec::from_iter(first.into_iter().chain(self.inbox.try_iter())) {
            match self.accept(&order) {
                Ok(request) => requests.extend(request),
                Err(refusal) => order.outbox.refuse(refusal),
            }
        }
        Ok(Some(requests))
    }

    fn token(
        &mut self,
        slot: Slot,
        drawn: &Drawn,
        ending: Option<Finish>,
    ) -> Result<bool, Failure> {
        let (tokenizer, is_last) = (&self.text.tokenizer, ending.is_some());
        let Some((outbox, pieces)) = self.open.get_mut(&slot) else { return Ok(false) };
        let token = Token {
            is_end: ending == Some(Finish::EndToken),
            ..token(drawn, (pieces, is_last), tokenizer)?
        };
        Ok(outbox.send(slot.sample, Update::Token(token)))
    }

    fn response(&mut self, slot: Slot, response: Response) {
        if let Some((outbox, _)) = self.open.remove(&slot) {
            outbox.send(slot.sample, Update::Finished(response.finish));
        }
    }
}

impl Orders<'_> {
    /// None if the order asks for no tokens.
    fn accept(
        &mut self,
        Order { call, count, wishes, outbox }: &Order,
    ) -> Result<Option<Request>, Refusal> {
        if let Some(field) = wishes.unsupported {
            return Err(Refusal::Invalid(format!("`{field}` is not supported")));
        }
        if self.model.is_none() && (wishes.alternatives > 0 || wishes.echo == Some(true)) {
            let message =
                "a model that runs on transformers gives only the log-probs of what it samples";
            return Err(Refusal::Invalid(message.to_owned()));
        }
        let (template, tokenizer) = self.text.with_template(self.template);
        let template = template.map_err(|failure| failure.message);
        let Prompted { ids, starts_in_reasoning } =
            tokenize((&call.input, None), self.context, template, tokenizer)?;
        let max_new_tokens = call.max_tokens.unwrap_or(self.context - ids.len());
        if ids.len() + max_new_tokens > self.context {
            return Err(Refusal::TooLong {
                needed: ids.len() + max_new_tokens,
                limit: self.context,
            });
        }
        let echo =
            self.echo(&ids, wishes).map_err(|failure| Refusal::Unavailable(failure.message))?;
        let begun = Begun {
            prompt_ids: ids.clone(),
            starts_in_reasoning,
            echo,
            salt: Digest(rand::random()),
        };
        for sample in 0..*count {
            outbox.send(sample, Update::Begun(begun.clone()));
            if max_new_tokens == 0 {
                outbox.send(sample, Update::Finished(Finish::Length));
                continue;
            }
            let pieces =
                Pieces::after(if matches!(call.input, Input::Chat(_)) { &[] } else { &ids });
            self.open.insert(Slot { group: self.groups, sample }, (outbox.clone(), pieces));
        }
        if max_new_tokens == 0 {
            return Ok(None);
        }
        self.groups += 1;
        let settings = Sampling {
            temperature: wishes.temperature.unwrap_or(1.0),
            top_p: wishes.top_p.unwrap_or(1.0),
            top_k: wishes.top_k,
            repetition_penalty: wishes.repetition_penalty.unwrap_or(1.0),
            stop_strings: call.stop.clone(),
            max_new_tokens,
            num_return_sequences: *count,
        };
        let seed = [wishes.seed.unwrap_or_else(rand::random), 0, 0, 0, 0];
        let request = Request::new(ids, "a request".to_owned(), settings, seed);
        Ok(Some(Request { alternatives: wishes.alternatives, ..request }))
    }

    /// The prompt's tokens, as far as they are wished for.
    fn echo(&self, ids: &[u32], wishes: &Wishes) -> Result<Vec<Token>, Failure> {
        let Some(has_log_probs) = wishes.echo else { return Ok(Vec::new()) };
        let (tokenizer, mut pieces) = (&self.text.tokenizer, Pieces::default());
        let mut scored = Vec::new();
        if let Some(model) = self.model.filter(|_| has_log_probs && ids.len() > 1) {
            scored = scores(model, ids, wishes.alternatives, tokenizer.id_count())?;
        }
        let each = |(at, &id): (usize, &u32)| {
            let known = at.checked_sub(1).and_then(|at| scored.get(at));
            let unknown = Drawn { token: id, log_prob: 0.0, alternatives: Vec::new() };
            let token =
                token(known.unwrap_or(&unknown), (&mut pieces, at + 1 == ids.len()), tokenizer)?;
            Ok(Token { log_prob: known.and(token.log_prob), ..token })
        };
        ids.iter().enumerate().map(each).collect()
    }

    /// Sends a response that an outside engine has sampled.
    fn whole(&mut self, slot: Slot, response: Response) -> Result<(), Failure> {
        for (count, (&token, &log_prob)) in (1..).zip(response.ids.iter().zip(&response.log_probs))
        {
            let ending = (count == response.ids.len()).then_some(response.finish);
            self.token(slot, &Drawn { token, log_prob, alternatives: Vec::new() }, ending)?;
        }
        self.response(slot, response);
        Ok(())
    }
}

fn token(
    drawn: &Drawn,
    (pieces, is_last): (&mut Pieces, bool),
    tokenizer: &Tokenizer,
) -> Result<Token, Failure> {
    let in_its_place = |&(id, log_prob): &(u32, f32)| {
        Ok((pieces.clone().push(tokenizer, id, true)?.unwrap_or_default(), log_prob))
    };
    let alternatives =
        drawn.alternatives.iter().map(in_its_place).collect::<Result<_, Failure>>()?;
    let text = pieces.push(tokenizer, drawn.token, is_last)?.unwrap_or_default();
    Ok(Token { id: drawn.token, text, is_end: false, log_prob: Some(drawn.log_prob), alternatives })
}

/// Each of `ids` but the first, as if it had been drawn, with so many `alternatives` below `id_count`.
fn scores(
    model: &ActiveRole<'_>,
    ids: &[u32],
    alternatives: usize,
    id_count: usize,
) -> Result<Vec<Drawn>, Failure> {
    let (rows, width) = ([Row { prompt: &ids[..1], response: &ids[1..] }], 1 + alternatives);
    let likeliest = (alternatives > 0).then(|| model.likeliest(&rows, alternatives, id_count));
    let likeliest = likeliest.transpose()?.into_iter().flatten().next().unwrap_or_default().ids;
    let asked = (0..).zip(&ids[1..]).flat_map(|(at, id)| {
        [id].into_iter().chain(&likeliest[at * alternatives..][..alternatives])
    });
    let asked = [Vec::from_iter(asked.copied())];
    // One pass gives both, so that a token which is the likeliest has the very same number twice.
    let log_probs =
        model.score_at(&rows, Some(Choices { width, ids: &asked }), 1.0)?.remove(0).log_probs;
    let drawn = |(ids, log_probs): (&[u32], &[f32])| {
        let others = ids[1..].iter().copied().zip(log_probs[1..].iter().copied());
        Drawn { token: ids[0], log_prob: log_probs[0], alternatives: others.collect() }
    };
    Ok(asked[0].chunks(width).zip(log_probs.chunks(width)).map(drawn).collect())
}
