//! The conversations of one cohort of episodes, and their caches between turns.

use std::collections::BTreeMap;

use reroll_config::Sampling;
use reroll_model::KvCache;
use reroll_protocol::{Assignment, Cue, EpisodeId, Failure, Job, Move};
use reroll_text::{ChatTemplate, Dialogue, Tokenizer};

use crate::generate::Request;
use crate::source::Source;
use crate::stepper::Memory;

#[derive(Default)]
pub struct Cohort {
    dialogues: BTreeMap<EpisodeId, Dialogue>,
    /// Each episode's KV cache, as far as they fit in `rollout_token_budget` together. An episode
    /// without one still reuses any prefix that it shares with the others.
    caches: BTreeMap<EpisodeId, KvCache>,
    /// The chat template of each environment tag.
    templates: BTreeMap<String, ChatTemplate>,
}

impl Cohort {
    pub fn forget(&mut self, episode: EpisodeId) {
        self.dialogues.remove(&episode);
        self.caches.remove(&episode);
    }

    /// One move for each cue whose context has room for one.
    pub fn turn(
        &mut self,
        job: &Job<'_>,
        mut source: Source<'_>,
        cues: &[Cue],
    ) -> Result<Vec<Option<Move>>, Failure> {
        let (assignment, config) = (job.assignment, job.assignment.config());
        let added = cues.iter().map(|cue| self.say(assignment, source.tokenizer, cue));
        let mut added = added.collect::<Result<Vec<_>, _>>()?;

        let settings = crate::sampling(assignment);
        let (mut asked, mut requests) = (Vec::new(), Vec::new());
        for (position, cue) in cues.iter().enumerate() {
            let ids = self.dialogues[&cue.episode].ids();
            if let Some(max_new_tokens) = config.turn_room(&settings, ids.len(), cue.max_new_tokens)
            {
                asked.push(position);
                requests.push(Request {
                    ids,
                    row_id: &cue.tag,
                    index: cue.episode.group,
                    first_sample: (cue.turn as u64) << 32 | u64::from(cue.episode.member),
                    max_new_tokens,
                });
            }
        }
        let replaced = cues.iter().filter_map(|cue| self.caches.remove(&cue.episode));
        let replaced = Vec::from_iter(replaced);
        let held: usize = self.caches.values().map(|cache| cache.tokens().len()).sum();
        let budget = config.rollout_token_budget;
        let mut memory = Memory {
            known: replaced.iter().chain(self.caches.values()).collect(),
            kept: Vec::new(),
            room: if config.keep_episode_cache { budget.saturating_sub(held) } else { 0 },
        };
        let settings = Sampling { num_return_sequences: 1, ..settings };
        let responses = source.generate(job, &settings, &requests, &mut memory)?;

        let Memory { kept, .. } = memory;
        self.caches.extend(kept.into_iter().map(|(at, cache)| (cues[asked[at]].episode, cache)));
        let mut moves = vec![None; cues.len()];
        for (position, response) in asked.into_iter().zip(responses.into_iter().flatten()) {
            self.dialogues.entry(cues[position].episode).or_default().hear(&response.ids);
            let (prompt_ids, spoken) =
                (std::mem::take(&mut added[position]), source.tokenizer.decode(&response.ids)?);
            moves[position] = Some(Move { prompt_ids, response, spoken });
        }
        Ok(moves)
    }

    fn say(
        &mut self,
        assignment: &Assignment,
        tokenizer: &mut Tokenizer,
        Cue { episode, tag, turn, words, .. }: &Cue,
    ) -> Result<Vec<u32>, Failure> {
        if !self.templates.contains_key(tag) {
            let (name, now_ms) = (assignment.config().template_of(tag), assignment.started_ms);
            let run = (assignment.config(), assignment.inputs());
            let template = ChatTemplate::of_run(name, run, tokenizer, now_ms);
            self.templates.insert(tag.clone(), template?);
        }
        let dialogue = self.dialogues.entry(*episode).or_default();
        let said = dialogue.say(*turn, words, &self.templates[tag], tokenizer);
        said.map_err(|error| Failure::invalid(format!("custom_envs.{tag}: {error}")))
    }
}
