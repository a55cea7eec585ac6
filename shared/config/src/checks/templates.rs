//! The names of chat templates.

use super::TEMPLATES;
use super::rules::Rules;
use crate::Config;
use crate::error::suggestion;
use crate::node::join;

/// ROLL's templates that reroll lacks. A file may name one, but a run cannot start with it.
const UNBUILT: [&str; 2] = ["base", "longCOT_qwen2.5"];

impl Rules<'_> {
    pub(super) fn templates(&mut self) {
        let known = [&TEMPLATES[..], &UNBUILT].concat();
        for (key, name) in template_keys(self.config) {
            if !known.contains(&name) && !name.ends_with(".jinja") {
                let hint = suggestion(name, known.iter().copied()).unwrap_or_else(|| {
                    format!("use a .jinja file or one of {}", TEMPLATES.join(", "))
                });
                self.refuse(&key, &[], format!("`{name}` is not a known template"), hint);
            }
        }
    }
}

/// Each key that names a template which is not built yet, with what it needs.
pub(crate) fn unbuilt_templates(config: &Config) -> Vec<(String, String)> {
    let unbuilt = template_keys(config).filter(|(_, name)| UNBUILT.contains(name));
    unbuilt.map(|(key, name)| (key, format!("the {name} template"))).collect()
}

/// Every key that names a chat template, with its value.
fn template_keys(config: &Config) -> impl Iterator<Item = (String, &str)> {
    let by_tag =
        config.tag_to_template.iter().map(|(tag, name)| (join("tag_to_template", tag), name));
    let global = config.global_template.iter().map(|name| ("global_template".to_owned(), name));
    let own = ("actor_train.data_args.template".to_owned(), &config.actor_train.data_args.template);
    by_tag.chain(global).chain([own]).map(|(key, name)| (key, name.as_str()))
}
