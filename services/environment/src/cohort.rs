//! Plays a cohort: the episodes of one task. Each runs on a thread of its own, and their turns are
//! batched into requests to the rollout worker.

use crate::environment::{Call, Fault};
use crate::episode::{EpisodeRunner, Finished};
use crate::factory::EnvFactory;
use reroll_config::{ENVIRONMENTS_JUDGE, EnvLayout};
use reroll_protocol::{Conversation, Cue, EpisodeEnd, EpisodeId, Failure, Job, Move};
use reroll_protocol::{PolicyReply, PolicyRequest, Prompt, Response, Step};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

pub const NO_JUDGE: &str = "it asks a judge, and reward.model_args.model_name_or_path names none";

pub const POLL_PERIOD: Duration = Duration::from_millis(20);
/// Outside lockstep, ready episodes wait this share of the last turn's time for the others, since a
/// batch of one takes nearly as long as a full one.
pub const GATHERING_SHARE: u32 = 4;

enum Message {
    Cue(Cue, Sender<Option<Move>>),
    Judge(String, Sender<Result<String, String>>),
    /// An episode has ended. The number is the position of its group.
    Ended(usize, EpisodeId, Option<Box<Finished>>),
    Panicked,
}

struct Cohort<'a> {
    job: &'a Job<'a>,
    conversation: &'a mut dyn Conversation,
    group_size: usize,
    is_in_lockstep: bool,
    /// A flag for each group, set once the group has enough finished episodes or the task ends.
    cancelled: &'a [AtomicBool],
    playing: usize,
    cues: BTreeMap<EpisodeId, (Cue, Sender<Option<Move>>)>,
    ended: Vec<EpisodeId>,
    finished: Vec<Vec<Finished>>,
}

/// Plays a group of episodes for each prompt, and returns the kept ones in member order.
pub fn play(
    job: &Job<'_>,
    conversation: &mut dyn Conversation,
    layout: EnvLayout<'_>,
    prompts: &[(&Prompt, &dyn EnvFactory)],
) -> Result<Vec<Vec<Finished>>, Failure> {
    let PolicyReply::Begun { is_exact } = conversation.ask(job, PolicyRequest::Begin)? else {
        return Err(unexpected_reply());
    };
    let cancelled = Vec::from_iter(prompts.iter().map(|_| AtomicBool::new(false)));
    let (run, round) = (&job.assignment.run, job.assignment.task.round());
    let (outbox, inbox) = mpsc::channel();
    let groups = thread::scope(|scope| {
        let start = |position: usize, member: usize| {
            let ((prompt, factory), outbox) = (prompts[position], outbox.clone());
            let id = EpisodeId { group: prompt.index, member: member as u32 };
            let name = format!("{run}-{}-{:?}-{}-{member}", round.step, round.split, id.group);
            let cancelled = &cancelled[position];
            let own = EpisodeThread { position, id, name, outbox, cancelled };
            thread::Builder::new().spawn_scoped(scope, move || own.play(prompt, factory)).map(drop)
        };
        let members =
            |position| (0..layout.members()).try_for_each(|member| start(position, member));
        let cohort = Cohort {
            job,
            conversation,
            group_size: layout.manager.group_size,
            is_in_lockstep: is_exact,
            cancelled: &cancelled,
            playing: prompts.len() * layout.members(),
            cues: BTreeMap::new(),
            ended: Vec::new(),
            finished: prompts.iter().map(|_| Vec::new()).collect(),
        };
        let no_thread = |error| Failure::transient(format!("cannot start an episode: {error}"));
        let started = (0..prompts.len()).try_for_each(members).map_err(no_thread);
        // This drops every channel, which frees the threads that wait on one.
        let groups = started.and_then(move |()| cohort.run(inbox));
        cancelled.iter().for_each(|group| group.store(true, Ordering::Relaxed));
        groups
    })?;
    groups.into_iter().zip(prompts).map(|(group, it)| check_prompt_fit(job, it.0, group)).collect()
}

/// Finds episodes whose first prompt fills the context. At step 0 that is an error in the config.
/// Later it is put down to the episode's seed, and only that episode fails.
fn check_prompt_fit(
    job: &Job<'_>,
    prompt: &Prompt,
    mut group: Vec<Finished>,
) -> Result<Vec<Finished>, Failure> {
    for Finished { episode, .. } in &mut group {
        if episode.end == EpisodeEnd::ContextFull && episode.turns.is_empty() {
            let limit = job.assignment.config().sequence_length();
            let cause =
                format!("the first prompt of {} fills sequence_length, {limit}", prompt.row_id);
            if job.assignment.task.round().step == Step(0) {
                return Err(Failure::invalid(cause + "; raise it, in a new output_dir"));
            }
            episode.end = EpisodeEnd::Failed(cause);
        }
    }
    Ok(group)
}

pub fn unexpected_reply() -> Failure {
    Failure::transient("the rollout worker's reply does not answer the request")
}

/// Training needs the sampled ids. Tokenizing the text again could give other ones.
pub fn check_ids(
    prompt_ids: &[u32],
    Response { ids, log_probs, .. }: &Response,
) -> Result<(), Failure> {
    if prompt_ids.is_empty() || ids.is_empty() || ids.len() != log_probs.len() {
        return Err(Failure::transient("the engine's reply lacks token ids or their log-probs"));
    }
    Ok(())
}

struct EpisodeThread<'a> {
    position: usize,
    id: EpisodeId,
    name: String,
    outbox: Sender<Message>,
    cancelled: &'a AtomicBool,
}

impl EpisodeThread<'_> {
    fn play(&self, prompt: &Prompt, factory: &dyn EnvFactory) {
        let is_cancelled = || self.cancelled.load(Ordering::Relaxed);
        let judge =
            |request| self.ask(|reply| Message::Judge(request, reply))?.map_err(Fault::Broken);
        let runner = EpisodeRunner {
            id: self.id,
            name: &self.name,
            prompt,
            factory,
            call: &Call { is_cancelled: &is_cancelled, judge: &judge },
            policy: &|cue| self.ask(|reply| Message::Cue(cue, reply)),
        };
        let _ = self.outbox.send(match catch_unwind(AssertUnwindSafe(|| runner.play())) {
            Ok(finished) => Message::Ended(self.position, self.id, finished.map(Box::new)),
            Err(_) => Message::Panicked,
        });
    }

    fn ask<T>(&self, message: impl FnOnce(Sender<T>) -> Message) -> Result<T, Fault> {
        let (reply, replied) = mpsc::channel();
        if !self.cancelled.load(Ordering::Relaxed) {
            let _ = self.outbox.send(message(reply));
            return replied.recv().map_err(|_| Fault::Cancelled);
        }
        Err(Fault::Cancelled)
    }
}

impl Cohort<'_> {
    fn run(mut self, inbox: Receiver<Message>) -> Result<Vec<Vec<Finished>>, Failure> {
        let (mut gathering, mut first_cue) = (POLL_PERIOD, None::<Instant>);
        while self.playing > 0 {
            self.job.check_cancelled()?;
            let next = inbox.recv_timeout(POLL_PERIOD).into_iter().chain(inbox.try_iter());
            next.into_iter().try_for_each(|message| self.receive(message))?;
            if self.cues.is_empty() {
                continue;
            }
            let waited = first_cue.get_or_insert_with(Instant::now).elapsed();
            if self.cues.len() == self.playing || !self.is_in_lockstep && waited >= gathering {
                let started = Instant::now();
                self.turn()?;
                (gathering, first_cue) =
                    (POLL_PERIOD.max(started.elapsed() / GATHERING_SHARE), None);
            }
        }
        for group in &mut self.finished {
            // Outside lockstep they are in the order in which they finished.
            group.sort_by_key(|it| {
                (it.episode.failure().is_some(), self.is_in_lockstep.then_some(it.episode.member))
            });
            let spare = group.split_off(self.group_size.min(group.len()));
            if let Some(first) = group.first_mut() {
                first.failures.extend(spare.into_iter().flat_map(|it| it.failures));
            }
            group.sort_by_key(|it| it.episode.member);
        }
        Ok(self.finished)
    }

    fn receive(&mut self, message: Message) -> Result<(), Failure> {
        match message {
            Message::Cue(cue, reply) => drop(self.cues.insert(cue.episode, (cue, reply))),
            Message::Judge(request, reply) => drop(reply.send(self.judge(request)?)),
            Message::Ended(position, id, finished) => {
                self.playing -= 1;
                self.ended.push(id);
                let group = &mut self.finished[position];
                group.extend(finished.map(|finished| *finished));
                let whole = group.iter().filter(|it| it.episode.verdict().score.is_some()).count();
                if !self.is_in_lockstep && whole >= self.group_size {
                    self.cancelled[position].store(true, Ordering::Relaxed);
                    self.cues.retain(|waiting, _| waiting.group != id.group);
                }
            }
            Message::Panicked => return Err(Failure::transient("an episode's thread panicked")),
        }
        Ok(())
    }

    /// An inner error fails only the episode's attempt. An outer one fails the task.
    fn judge(&mut self, request: String) -> Result<Result<String, String>, Failure> {
        if self.job.assignment.config().local_judge(ENVIRONMENTS_JUDGE).is_none() {
            return Ok(Err(NO_JUDGE.into()));
        }
        match self.conversation.ask(self.job, PolicyRequest::Judge(request))? {
            PolicyReply::Judgement(reply) => {
                Ok(reply.ok_or_else(|| "its request does not fit in the judge's context".into()))
            }
            _ => Err(unexpected_reply()),
        }
    }

    fn turn(&mut self) -> Result<(), Failure> {
        let (cues, replies): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.cues).into_values().unzip();
        let request = PolicyRequest::Turn { cues, ended: std::mem::take(&mut self.ended) };
        let moves = match self.conversation.ask(self.job, request)? {
            PolicyReply::Moves(moves) if moves.len() == replies.len() => moves,
            _ => return Err(unexpected_reply()),
        };
        moves.iter().flatten().try_for_each(|it| check_ids(&it.prompt_ids, &it.response))?;
        replies.into_iter().zip(moves).for_each(|(reply, made)| drop(reply.send(made)));
        Ok(())
    }
}
