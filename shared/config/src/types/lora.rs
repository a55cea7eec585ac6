//! Which projections get a low-rank adapter.

use regex::Regex;

use super::Config;

/// An adapter's shape. A projection computes W x + `alpha` / `rank` · B A x.
#[derive(Clone, Debug)]
pub struct Lora {
    /// The rows of A.
    pub rank: usize,
    /// The adapter's output is scaled by `alpha` / `rank`.
    pub alpha: usize,
    /// If `lora_target` is a list. Each name has to end that of some module, or it is a misspelling.
    pub names: Vec<String>,
    targets: Regex,
}

impl Lora {
    /// `target` is the value of `lora_target`. The error says what is wrong with it.
    pub fn new(target: &str, rank: usize, alpha: usize) -> Result<Self, String> {
        let mut names = Vec::new();
        let pattern = match target.trim() {
            "all" | "all-linear" => ".*".to_owned(),
            pattern if pattern.contains(['*', '$', '(', '|']) => format!("^(?:{pattern})$"),
            list => {
                names.extend(list.split(',').map(|name| name.trim().to_owned()));
                let escaped = Vec::from_iter(names.iter().map(|name| regex::escape(name)));
                format!(r"(?:^|\.)(?:{})$", escaped.join("|"))
            }
        };
        let targets = Regex::new(&pattern).map_err(|error| error.to_string())?;
        Ok(Self { rank, alpha: if alpha == 0 { 2 * rank } else { alpha }, names, targets })
    }

    /// A regular expression that matches somewhere in the name of each adapted module.
    pub fn pattern(&self) -> &str {
        self.targets.as_str()
    }

    /// Whether it adapts this projection, such as `model.layers.0.mlp.up_proj`.
    pub fn adapts(&self, module: &str) -> bool {
        self.targets.is_match(module)
    }
}

impl Config {
    /// Whether only an adapter is trained.
    pub fn has_lora(&self) -> bool {
        self.actor_train.model_args.lora_target.is_some()
    }

    /// The adapter that is trained in place of the weights. It fails only in an invalid config.
    pub fn lora(&self) -> Result<Option<Lora>, String> {
        let args = &self.actor_train.model_args;
        let target = args.lora_target.as_ref();
        target.map(|target| Lora::new(target, args.lora_rank, args.lora_alpha)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_everything_a_list_of_endings_or_a_whole_match() {
        let adapted = |target| {
            let lora = Lora::new(target, 8, 0).unwrap();
            let parts = ["attn.q", "attn.k", "attn.v", "attn.o", "mlp.gate", "mlp.up", "mlp.down"];
            let modules =
                (0..2).flat_map(|n| parts.map(|it| format!("model.layers.{n}.{it}_proj")));
            modules.filter(|module| lora.adapts(module)).count()
        };
        let targets = ["all-linear", "q_proj, v_proj", "1.mlp.up_proj", r".*\.0\.mlp\..*", "mlp|x"];
        assert_eq!(targets.map(adapted), [14, 4, 1, 3, 0]);
        assert_eq!(Lora::new("q_proj, c_attn", 8, 0).unwrap().names, ["q_proj", "c_attn"]);
        assert_eq!(Lora::new("all", 8, 0).unwrap().alpha, 16);
    }
}
