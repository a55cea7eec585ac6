//! Whether two models mean the same by each token id.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::description::read_json;
use crate::{Error, Result};

const TOKENIZER_FILE: &str = "tokenizer.json";

/// Refuses the model in `folder`, which plays `role`, unless it has each of the policy's tokens
/// under the same id.
pub fn check_tokenizer(role: &str, folder: &Path, policy: &Path) -> Result<()> {
    if folder == policy {
        return Ok(());
    }
    let (own, needed) = (tokens_by_id(folder)?, tokens_by_id(policy)?);
    let Some((id, token)) = needed.iter().find(|(id, token)| own.get(id) != Some(token)) else {
        return Ok(());
    };
    let found = own.get(id).map_or("missing".to_owned(), |other| format!("{other:?}"));
    let problem = format!(
        "the {role} must have the policy's tokenizer, but token {id} is {found} here and \
         {token:?} there"
    );
    Err(Error::invalid(&folder.join(TOKENIZER_FILE), problem))
}

#[derive(Deserialize)]
struct TokenizerFile {
    model: TokenizerModel,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
}

#[derive(Deserialize)]
struct TokenizerModel {
    vocab: Vocabulary,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Vocabulary {
    Ids(BTreeMap<String, usize>),
    /// A unigram model's tokens and scores, in the order of their ids.
    Scores(Vec<(String, f64)>),
}

#[derive(Deserialize)]
struct AddedToken {
    id: usize,
    content: String,
}

/// The vocabulary. Nothing else of the tokenizer matters to a model that is given ids, not text.
fn tokens_by_id(folder: &Path) -> Result<BTreeMap<usize, String>> {
    let file: TokenizerFile = read_json(&folder.join(TOKENIZER_FILE))?;
    let mut tokens: BTreeMap<_, _> = match file.model.vocab {
        Vocabulary::Ids(ids) => ids.into_iter().map(|(token, id)| (id, token)).collect(),
        Vocabulary::Scores(list) => list.into_iter().map(|(token, _)| token).enumerate().collect(),
    };
    tokens.extend(file.added_tokens.into_iter().map(|added| (added.id, added.content)));
    Ok(tokens)
}
