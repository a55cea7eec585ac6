//! Tells secrets from ordinary settings, by their names and by their form.

use std::sync::LazyLock;

use regex::Regex;

/// The prefixes of variables that tune engines and their libraries. These are not secret unless
/// their names say so.
const TUNING_PREFIXES: [&str; 10] =
    ["CUBLAS_", "CUDA_", "GLOO_", "NCCL_", "NVTE_", "OMP_", "PYTORCH_", "RAY_", "SGLANG_", "VLLM_"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Whether a key, a flag or a variable of this name holds a secret. `api_key` and `HF_TOKEN` do,
/// while `answer_key` and `eos_token` do not.
pub fn is_secret_name(name: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = "api|access|secret|private|auth|license|subscription|signing|service|app";
        let issuers = "openai|azure|anthropic|gemini|google|aws|wandb|hf";
        let key = format!("({kinds}|{issuers})[-_]?keys?|(api|access|auth)[-_]?tokens");
        let word = "token|secrets?|passw(or)?ds?|passphrase|credentials?|authorization|cookie";
        let variable = "(^|_)(KEY|PASS|PW|AUTH|DSN)|_PWD";
        pattern(&format!("((?i:{key}|{word}|(^|[-_])(auth|dsn))|{variable})(_?[0-9]+)?$"))
    });
    static OF_A_VOCABULARY: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = "[be]os|pad|unk|sep|mask|stop|start|begin|end|special|think|answer|per|max\
                     |split|separator|image|tool|action|first|last|next";
        pattern(&format!("(?i)(^|[-_])({kinds})[-_]?token$"))
    });
    SECRET.is_match(name) && !OF_A_VOCABULARY.is_match(name)
}

/// Whether the text holds a key in a form that services issue, a header with one, or a URL with a
/// login.
pub(crate) fn holds_secret(text: &str) -> bool {
    static ISSUED: LazyLock<Regex> = LazyLock::new(|| {
        let prefixed = r"\b(sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AIza|AKIA|eyJ)[\w-]{16,}";
        let header = r"(?i:authorization|api[-_]key)\s*:\s*(\w+ )?[\w.~+/=-]{8,}";
        pattern(&format!(r"{prefixed}|\bhf_[A-Za-z]{{30,}}|\bBearer [\w.~+/=-]{{12,}}|{header}"))
    });
    ISSUED.is_match(text)
        || text.split_whitespace().any(|word| word.contains("://") && has_login(word))
}

/// Whether a URL has a user or password, or a query parameter that carries a credential.
pub(crate) fn has_login(url: &str) -> bool {
    const PARAMETERS: [&str; 7] =
        ["key", "token", "secret", "password", "auth", "sig", "signature"];
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_credential = |(name, value): (&str, &str)| {
        !value.is_empty() && PARAMETERS.iter().any(|ending| name.to_lowercase().ends_with(ending))
    };
    let login = place.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    login.is_some_and(|(login, _)| !login.is_empty() && !login.ends_with(':'))
        || query.split('&').filter_map(|pair| pair.split_once('=')).any(is_credential)
}

/// Whether the text is a dummy key from an example file, such as `EMPTY` or `your-key`.
pub(crate) fn is_placeholder(text: &str) -> bool {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| pattern("^(?i:|placeholder|empty|none|x+|your[-_ ][a-z_ -]*|<.*>)$"));
    PLACEHOLDER.is_match(text)
}

/// Whether a variable only turns something on or picks an option, as `1`, `0,1` or `strict` do.
/// Any other value could be a secret.
pub(crate) fn is_plain(name: &str, value: &str) -> bool {
    static SWITCH: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(|-?\d{1,5}([.,:]\d{1,5})*|[a-z_-]{1,12}|[A-Z][a-z]{1,7})$"));
    let is_tuning = TUNING_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    (SWITCH.is_match(value) || is_tuning && !holds_secret(value))
        && !is_secret_name(name)
        && !is_secret_name(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names() {
        let secret = "api_key apiKey x-api-key --token HF_TOKEN PGPASSWORD DB_PASS OPENAI_KEY_2 \
                      client_secret Authorization AWS_SECRET_ACCESS_KEY MYSQL_PWD auth api_keys openai_key";
        let ordinary = "answer_key key eos_token --max-tokens stop_token must_pass PWD MONKEY \
                        author TOKENIZERS_PARALLELISM grader_token_env SSH_AUTH_SOCK split_token";
        secret.split_whitespace().for_each(|name| assert!(is_secret_name(name), "{name}"));
        ordinary.split_whitespace().for_each(|name| assert!(!is_secret_name(name), "{name}"));
    }

    #[test]
    fn forms() {
        let key = "sk-made-up-4f9c1e7a2b6d";
        for text in [key, "redis://:pw@host/0", "https://h/grade?token=a", "X-Api-Key: 0123456789"]
        {
            assert!(holds_secret(text), "{text}");
        }
        for text in ["task-with-a-rather-long-name", "https://h/a@b", "me@example.org", "hf_infer"]
        {
            assert!(!holds_secret(text), "{text}");
        }
    }

    #[test]
    fn plain_values() {
        for value in ["", "1", "0,1", "0.002", "True", "strict"] {
            assert!(is_plain("MODE", value) && !is_plain("MODE_TOKEN", value), "{value}");
        }
        for value in ["hunter2", "123456", "topsecret", "/some/path", "correct horse"] {
            assert!(!is_plain("MODE", value), "{value}");
        }
    }
}
