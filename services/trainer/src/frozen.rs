//! Forward passes of the models that are never trained: the reference and the teachers.

use reroll_config::ModelRole;
use reroll_model::{Role, Weights};
use reroll_protocol::{
    Digest, Failure, Group, Job, Lesson, Lessons, LogProbs, ModelSource, Sequence,
};

use crate::built_in::Purpose;
use crate::engine::Query;
use crate::model::Model;
use crate::outside::Ranks;

/// One run's frozen models, keyed by the digest of their files and by their role's key.
#[derive(Default)]
pub struct FrozenModels(Vec<((Digest, String), Model)>);

impl FrozenModels {
    fn model(
        &mut self,
        job: &Job<'_>,
        source: &ModelSource,
        name: ModelRole,
    ) -> Result<&mut Model, Failure> {
        self.0.retain_mut(|(_, model)| !model.is_lost());
        let engine = job.assignment.setup().engine(name);
        // The built-in engine holds one copy for all roles with the same model.
        let role = engine.map(|_| job.assignment.config().role_key(name));
        let key = (source.digest(), role.unwrap_or_default());
        let at = self.0.iter().position(|(held, _)| *held == key).unwrap_or(self.0.len());
        if at == self.0.len() {
            let model = match engine {
                Some(engine) => {
                    Model::Outside(Ranks::frozen(job.assignment, (name, engine), source)?)
                }
                None => Model::BuiltIn(Role::frozen(Weights::read_source(
                    name,
                    source,
                    job.assignment.config(),
                )?)),
            };
            self.0.push((key, model));
        }
        Ok(&mut self.0[at].1)
    }

    pub fn park(&mut self) {
        self.0.iter_mut().for_each(|(_, model)| model.park());
    }

    fn log_probs(
        &mut self,
        job: &Job<'_>,
        (source, name): (&ModelSource, ModelRole),
        groups: &[&Group],
    ) -> Result<Vec<LogProbs>, Failure> {
        let config = job.assignment.config();
        let mut model = self.model(job, source, name)?.engine(config, name, Purpose::Scoring)?;
        by_response(groups, |rows| {
            model.log_probs(Query::of(config, rows), &|| job.check_cancelled())
        })
    }

    /// The reference model's log-probs for each group.
    pub fn reference(&mut self, job: &Job<'_>, groups: &[Group]) -> Result<Vec<LogProbs>, Failure> {
        let source = job.assignment.inputs().reference.as_ref();
        let source = source.ok_or_else(|| Failure::fatal("the run has no reference model"))?;
        self.log_probs(job, (source, ModelRole::Reference), &Vec::from_iter(groups))
    }

    /// The teachers' outputs for each group.
    pub fn lessons(&mut self, job: &Job<'_>, groups: &[Group]) -> Result<Vec<Lessons>, Failure> {
        let (config, inputs) = (job.assignment.config(), job.assignment.inputs());
        let mut lessons = vec![Lessons::default(); groups.len()];
        for (at, (name, teacher)) in config.teacher.iter().enumerate() {
            let absent = || Failure::fatal(format!("the run has no model for the teacher {name}"));
            let model = (inputs.teachers.get(name).ok_or_else(absent)?, ModelRole::Teacher(at));
            let covered = groups
                .iter()
                .zip(&mut lessons)
                .filter(|(group, _)| teacher.covers(&group.prompt.tag));
            let (own, slots): (Vec<_>, Vec<_>) = covered.unzip();
            let vocabulary = |source: &ModelSource| reroll_text::vocab_size(&source.folder);
            let shared = vocabulary(model.0)?.min(vocabulary(&inputs.model)?);
            let taught = match config.plan().teacher_logits(shared) {
                Some(width) => self.likeliest(job, model, &own, (width, shared))?,
                None => {
                    self.log_probs(job, model, &own)?.into_iter().map(Lesson::LogProbs).collect()
                }
            };
            for (slot, lesson) in slots.into_iter().zip(taught) {
                slot.0.insert(name.clone(), lesson);
            }
        }
        Ok(lessons)
    }

    /// The `width` likeliest of the first `shared` ids at each label. Each group is one row.
    fn likeliest(
        &mut self,
        job: &Job<'_>,
        (source, name): (&ModelSource, ModelRole),
        groups: &[&Group],
        (width, shared): (usize, usize),
    ) -> Result<Vec<Lesson>, Failure> {
        let config = job.assignment.config();
        let rows = Vec::from_iter(groups.iter().flat_map(|group| group.sequences()));
        let mut model = self.model(job, source, name)?.engine(config, name, Purpose::Scoring)?;
        let ranked = model.likeliest(&Vec::from_iter(&rows), width, shared)?.into_iter();
        Ok(ranked.map(|it| Lesson::Likeliest { width, ids: it.ids, logits: it.logits }).collect())
    }
}

/// Gives `compute` the rows of all these groups, and sorts its results by group and response.
pub fn by_response(
    groups: &[&Group],
    compute: impl FnOnce(&[&Sequence]) -> Result<Vec<Vec<f32>>, Failure>,
) -> Result<Vec<LogProbs>, Failure> {
    let rows: Vec<_> = groups.iter().map(|group| group.sequences()).collect();
    let mut lists = compute(&Vec::from_iter(rows.iter().flatten()))?.into_iter();
    let sorted = |(group, rows): (&&Group, &Vec<Sequence>)| {
        let mut by_response = vec![Vec::new(); group.responses.len()];
        for (row, list) in rows.iter().zip(lists.by_ref()) {
            by_response[row.response].extend(list);
        }
        LogProbs(by_response)
    };
    Ok(groups.iter().zip(&rows).map(sorted).collect())
}
