//! The conversations of one cohort of episodes, and their caches between turns.

use std::collections::BTreeMap;

use reroll_config::Sampling;
use reroll_model::KvCache;
use reroll_protocol::{AgentCall, Answer, Assignment, Cue, Digest, EpisodeId, Failure, Input, Job};
use reroll_protocol::{Move, Refusal, Response, encode};
use reroll_text::{ChatTemplate, Dialogue, Pieces, Tokenizer};

use crate::prompt::{Prompted, tokenize};
use crate::request::{Request, seed};
use crate::source::Source;
use crate::stepper::Memory;

#[derive(Default)]
pub struct Cohort {
    dialogues: BTreeMap<EpisodeId, Dialogue>,
    /// Each episode's KV caches, as far as they fit in `rollout_token_budget` together. An episode
    /// without one still reuses any prefix that it shares with the others.
    caches: BTreeMap<EpisodeId, Vec<KvCache>>,
    /// The chat template of each tag.
    templates: BTreeMap<String, Result<ChatTemplate, Failure>>,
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
        let (assignment, settings) = (job.assignment, single(job.assignment));
        let (mut added, mut requests) = (Vec::new(), Vec::new());
        for Cue { episode, tag, turn, words, max_new_tokens } in cues {
            let template = template(&mut self.templates, assignment, tag, source.tokenizer)?;
            let dialogue = self.dialogues.entry(*episode).or_default();
            let said = dialogue.say(*turn, words, template, source.tokenizer);
            let said =
                said.map_err(|error| Failure::invalid(format!("custom_envs.{tag}: {error}")))?;
            let room =
                assignment.config().turn_room(&settings, dialogue.ids().len(), *max_new_tokens);
            added.push(room.map(|_| said));
            requests.extend(room.map(|max_new_tokens| {
                let seed = seed(
                    assignment,
                    episode.group,
                    (*turn as u64) << 32 | u64::from(episode.member),
                );
                let name = format!("{tag} in {}", assignment.task.round());
                let request = Request::new(dialogue.ids().to_vec(), name, settings.clone(), seed);
                (*episode, Request { max_new_tokens, ..request })
            }));
        }
        let mut responses = self.generate(job, &mut source, requests, |_, _| true)?.into_iter();
        let made = |(cue, added): (&Cue, Option<Vec<u32>>)| {
            let Some((prompt_ids, response)) = added.and_then(|it| Some((it, responses.next()?)))
            else {
                return Ok(None);
            };
            self.dialogues.entry(cue.episode).or_default().hear(&response.ids);
            Ok(Some(Move { prompt_ids, spoken: source.tokenizer.decode(&response.ids)?, response }))
        };
        cues.iter().zip(added).map(made).collect()
    }

    /// An answer to each of the agents' calls.
    pub fn answer(
        &mut self,
        job: &Job<'_>,
        mut source: Source<'_>,
        calls: &[AgentCall],
    ) -> Result<Vec<Result<Answer, Refusal>>, Failure> {
        let (assignment, config) = (job.assignment, job.assignment.config());
        let (mut prompts, mut requests) = (Vec::new(), Vec::new());
        for AgentCall { id, tag, call, extends } in calls {
            let template = template(&mut self.templates, assignment, tag, source.tokenizer);
            let (input, template) =
                ((&call.input, extends.as_ref()), template.map_err(|it| it.message));
            let prompted = tokenize(input, config.sequence_length(), template, source.tokenizer);
            if let Ok(Prompted { ids, .. }) = prompts.push_mut(prompted) {
                let mut settings = single(assignment);
                settings.stop_strings.extend_from_slice(&call.stop);
                let most = call.max_tokens.unwrap_or(usize::MAX);
                let max_new_tokens = config.turn_room(&settings, ids.len(), most).unwrap_or(1);
                let [a, b, c, d, e, f, g, h, ..] = Digest::of(&encode(id)).0;
                let seed = seed(
                    assignment,
                    id.episode.group,
                    u64::from_le_bytes([a, b, c, d, e, f, g, h]),
                );
                let name = format!("a call of an agent in {}", assignment.task.round());
                let request = Request::new(ids.clone(), name, settings, seed);
                requests.push((id.episode, Request { max_new_tokens, ..request }));
            }
        }
        // An agent may come back to its other conversations, so their caches stay.
        let is_extended =
            |cache: &KvCache, request: &Request| request.ids.starts_with(cache.tokens());
        let mut responses = self.generate(job, &mut source, requests, is_extended)?.into_iter();
        let answer = |(call, prompted): (&AgentCall, Result<Prompted, Refusal>)| {
            let Prompted { ids: prompt_ids, starts_in_reasoning } = match prompted {
                Ok(prompted) => prompted,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let response = responses.next().unwrap_or_default();
            let is_new_turn = matches!(call.call.input, Input::Chat(_));
            let pieces = Pieces::after(if is_new_turn { &[] } else { &prompt_ids });
            let pieces = pieces.of(source.tokenizer, &response.ids)?;
            let pieces = pieces.into_iter().map(Option::unwrap_or_default).collect();
            Ok(Ok(Answer { prompt_ids, starts_in_reasoning, response, pieces }))
        };
        calls.iter().zip(prompts).map(answer).collect()
    }

    /// A response to each request. Its cache takes the place of those of its episode that it `replaces`.
    fn generate(
        &mut self,
        job: &Job<'_>,
        source: &mut Source<'_>,
        requests: Vec<(EpisodeId, Request)>,
        replaces: fn(&KvCache, &Request) -> bool,
    ) -> Result<Vec<Response>, Failure> {
        let (config, mut replaced) = (job.assignment.config(), Vec::new());
        for (episode, request) in &requests {
            let own = self.caches.entry(*episode).or_default();
            replaced.extend(own.extract_if(.., |cache| replaces(cache, request)));
        }
        let held: usize = self.caches.values().flatten().map(|cache| cache.tokens().len()).sum();
        let budget = if config.keep_episode_cache { config.rollout_token_budget } else { 0 };
        let mut memory = Memory {
            known: replaced.iter().chain(self.caches.values().flatten()).collect(),
            kept: Vec::new(),
            room: budget.saturating_sub(held),
        };
        let (episodes, requests): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let responses = source.generate(job, &requests, &mut memory)?;
        for (at, cache) in memory.kept {
            self.caches.entry(episodes[at]).or_default().push(cache);
        }
        Ok(responses.into_iter().flatten().collect())
    }
}

/// The round's settings, for one response.
fn single(assignment: &Assignment) -> Sampling {
    Sampling { num_return_sequences: 1, ..crate::sampling(assignment) }
}

fn template<'a>(
    known: &'a mut BTreeMap<String, Result<ChatTemplate, Failure>>,
    assignment: &Assignment,
    tag: &str,
    tokenizer: &Tokenizer,
) -> Result<&'a ChatTemplate, Failure> {
    let (config, now_ms) = (assignment.config(), assignment.started_ms);
    let load = || {
        ChatTemplate::of_run(
            config.template_of(tag),
            (config, assignment.inputs()),
            tokenizer,
            now_ms,
        )
    };
    known.entry(tag.to_owned()).or_insert_with(load).as_ref().map_err(Failure::clone)
}
