//! One group in full, and one prompt's scores across the steps.

use super::{App, NotFound};
use crate::tokens::pieces;
use anyhow::Result;
use reroll_protocol::{Advantages, Batch, BatchRow, Episode, Group, Response};
use reroll_protocol::{Round, Split, Step, get_blob};
use reroll_text::Tokenizer;
use serde::Deserialize;
use serde_json::{Value, json};
use std::ops::Range;

/// A browser takes too long to draw more shaded tokens than this.
const SHADED_TOKENS_MAX: usize = 150_000;

#[derive(Deserialize)]
pub struct GroupQuery {
    split: Split,
    step: Step,
    index: u32,
}

pub fn group(app: &App, GroupQuery { split, step, index }: GroupQuery) -> Result<Value> {
    let round = Round { step, split };
    let found = app.with_index(|known| {
        let entry = known.groups.get(round, index)?.clone();
        Some((entry, known.groups.rounds[&round].batch, known.latest_setup().clone()))
    })?;
    let (entry, batch, setup) =
        found.ok_or_else(|| NotFound(format!("{round} has no group {index}")))?;
    let blobs = app.blobs();
    let Group { prompt, policy, responses, episodes } = Group::load(&blobs, entry.blob)?;

    // The texts are worth showing even without advantages or a tokenizer.
    let mut notes = Vec::new();
    let batch = batch.and_then(|batch| {
        let read = get_blob::<Batch>(&blobs, batch);
        read.inspect_err(|error| notes.push(format!("Advantages are not shown: {error}"))).ok()
    });
    let trained = batch.as_ref().map(|it| it.groups.iter().find(|it| it.group == entry.blob));
    let tokenizer = app.tokenizers.get(&setup.inputs.model).inspect_err(|error| {
        notes.push(format!("Tokens are not shaded, for want of the tokenizer: {error}"))
    });

    let mut tokens = 0;
    let fitting = responses.iter().take_while(|response| {
        tokens += response.ids.len();
        tokens <= SHADED_TOKENS_MAX
    });
    let to_shade = fitting.count();
    if to_shade < responses.len() {
        notes.push(format!("This group is so long that only {to_shade} responses are shaded."));
    }

    let is_record = setup.config.plan().records().is_some();
    let sides = if responses.len() == 2 { ["chosen", "rejected"] } else { ["target"; 2] };
    let describe = |(sample, response): (usize, &Response)| {
        let row = trained.flatten().and_then(|trained| trained.rows.get(sample));
        let tokenizer = tokenizer.as_deref().ok().filter(|_| sample < to_shade);
        let shown = Shown { response, row, tokenizer, is_record };
        let episode = episodes.get(sample).map(|episode| shown.episode(episode));
        json!({
            "text": response.text,
            "pieces": episode.is_none().then(|| shown.pieces(0..response.ids.len())),
            "episode": episode,
            "tokens": response.ids.len(),
            "log_prob": response.log_probs.iter().sum::<f32>(),
            "finish": response.finish,
            "grade": entry.grades.get(sample),
            "side": sides.get(sample).filter(|_| is_record),
            "advantage": row.filter(|_| !is_record).map(|row| row.advantages.mean()),
            "kept": row.map(|row| row.kept),
        })
    };
    Ok(json!({
        "row": prompt.row_id,
        "domain": prompt.domain,
        "tag": prompt.tag,
        "question": prompt.question(&setup.config),
        "prompt": prompt.text,
        "prompt_tokens": prompt.ids.len(),
        "ground_truth": prompt.ground_truth,
        "policy": (!is_record).then_some(policy),
        "score": entry.mean_score(),
        "in_batch": trained.map(|trained| trained.is_some()),
        "responses": Vec::from_iter(responses.iter().enumerate().map(describe)),
        "notes": notes,
    }))
}

/// One response, with what is known of it.
struct Shown<'a> {
    response: &'a Response,
    row: Option<&'a BatchRow>,
    tokenizer: Option<&'a Tokenizer>,
    /// It comes from an offline run's data, so it has no probabilities, rewards or advantages.
    is_record: bool,
}

impl Shown<'_> {
    fn episode(&self, episode: &Episode) -> Value {
        let mut end = 0;
        let mut turns = Vec::from_iter(episode.turns.iter().map(|turn| {
            let tokens = end..end + turn.tokens;
            end = tokens.end;
            let advantage = self.row.filter(|_| !self.is_record).map(|row| {
                tokens.clone().map(|at| row.advantages.at(at)).sum::<f32>() / turn.tokens as f32
            });
            json!({
                "observation": turn.observation,
                "prompt": self.tokenizer.and_then(|it| it.decode(&turn.prompt_ids).ok()),
                "text": turn.response,
                "pieces": self.pieces(tokens),
                "finish": turn.finish,
                "action": turn.action,
                "call": turn.call,
                "reward": (!self.is_record && turn.call.is_none()).then_some(turn.reward),
                "advantage": advantage,
            })
        }));
        turns.sort_by_key(|turn| turn["call"]["number"].as_u64());
        json!({"turns": turns, "final_observation": episode.final_observation, "end": episode.end})
    }

    /// For each piece: its text, log-prob, number of tokens and, if that varies, mean advantage.
    fn pieces(&self, part: Range<usize>) -> Option<Value> {
        let tokenizer = self.tokenizer.filter(|_| !self.is_record)?;
        let sum = |values: &[f32], tokens: &Range<usize>| -> Option<f32> {
            Some(values.get(tokens.clone())?.iter().sum())
        };
        let advantages = match self.row.map(|row| &row.advantages) {
            Some(Advantages::PerToken(advantages)) => advantages.as_slice(),
            _ => &[],
        };
        let piece = |(tokens, text): (Range<usize>, String)| {
            let tokens = part.start + tokens.start..part.start + tokens.end;
            let advantage = sum(advantages, &tokens).map(|sum| sum / tokens.len() as f32);
            json!([text, sum(&self.response.log_probs, &tokens), tokens.len(), advantage])
        };
        let ids = self.response.ids.get(part.clone())?;
        Some(pieces(tokenizer, ids).ok()?.into_iter().map(piece).collect())
    }
}

#[derive(Deserialize)]
pub struct PromptQuery {
    split: Split,
    row: String,
}

pub fn prompt(app: &App, PromptQuery { split, row }: PromptQuery) -> Result<Value> {
    app.with_index(|known| {
        let scored = |&(step, index): &(Step, u32)| {
            let score = known.groups.get(Round { step, split }, index)?.mean_score()?;
            Some(json!({"step": step, "index": index, "score": score}))
        };
        json!({
            "draws": Vec::from_iter(known.rows.draws(split, &row).iter().filter_map(scored)),
            "unreadable_blobs": known.rows.unreadable,
        })
    })
}
