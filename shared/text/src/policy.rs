//! The tokenizer and the templates of a run's policy.

use std::collections::BTreeMap;

use reroll_config::Config;
use reroll_protocol::{Digest, Failure, Inputs, encode};

use crate::{ChatTemplate, Tokenizer};

type Templates = BTreeMap<String, Result<ChatTemplate, Failure>>;

pub struct PolicyText {
    /// It also ends a response where a template ends the assistant's turn. A base model's settings
    /// often name only the token that ends a document.
    pub tokenizer: Tokenizer,
    templates: Templates,
}

impl PolicyText {
    /// `now_ms` is the only time that the templates can see.
    pub fn load(config: &Config, inputs: &Inputs, now_ms: u64) -> Result<Self, Failure> {
        let mut tokenizer = Tokenizer::load_verified(&inputs.model)?;
        let load = |name: &str| {
            (name.to_owned(), ChatTemplate::of_run(name, (config, inputs), &tokenizer, now_ms))
        };
        let templates = BTreeMap::from_iter(config.templates().into_iter().map(load));
        for template in templates.values().flatten() {
            template.closing_token(&tokenizer).into_iter().for_each(|id| tokenizer.also_end_at(id));
        }
        Ok(Self { tokenizer, templates })
    }

    /// Changes whenever [`PolicyText::load`] would give something else.
    pub fn key(config: &Config, inputs: &Inputs) -> Digest {
        let files = Vec::from_iter(inputs.templates.iter().map(|(name, file)| (name, file.digest)));
        let variables = (&config.chat_template_kwargs, config.pipeline);
        Digest::of(&encode(&(inputs.model.digest(), config.templates(), files, variables)))
    }

    /// Whether a template may show the date.
    pub fn reads_the_time(&self) -> bool {
        self.templates.values().flatten().any(|template| template.reads_the_time)
    }

    /// One of the config's `templates`. A model may lack it for as long as no row is a chat.
    pub fn template(&self, name: &str) -> Result<&ChatTemplate, Failure> {
        named(&self.templates, name)
    }

    /// As [`PolicyText::template`], beside the tokenizer.
    pub fn with_template(
        &mut self,
        name: &str,
    ) -> (Result<&ChatTemplate, Failure>, &mut Tokenizer) {
        (named(&self.templates, name), &mut self.tokenizer)
    }
}

fn named<'a>(templates: &'a Templates, name: &str) -> Result<&'a ChatTemplate, Failure> {
    let unused = || Failure::fatal(format!("the run does not use the chat template `{name}`"));
    templates.get(name).ok_or_else(unused)?.as_ref().map_err(Failure::clone)
}
