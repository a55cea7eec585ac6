//! Rows that bring their own responses, for grading outside a run.

use std::path::Path;

use reroll_config::RewardWorker;
use reroll_protocol::{Digest, Failure, FileSource, Finish, Prompt, Response};
use serde_json::Value;

use crate::columns::{missing, reference_text, scalar};
use crate::formats::{Answers, Columns, Format, Wanted};
use crate::rows::DataFile;

const RESPONSE: &str = "response";
const GROUND_TRUTH: &str = "ground_truth";

/// Reads every row of a file that is named `path` and holds `bytes`, and refuses the first that
/// `check` does. A name without an extension, such as a pipe's, means JSON Lines.
pub fn read_responses(
    path: &Path,
    bytes: Vec<u8>,
    worker: RewardWorker,
    mut check: impl FnMut(&Prompt) -> Result<(), String>,
) -> Result<Vec<(Prompt, Response)>, Failure> {
    let format = match path.extension() {
        Some(_) => Format::of(path).map_err(Failure::invalid)?,
        None => Format::Json,
    };
    let wanted = Wanted {
        prompt: RESPONSE,
        answer: GROUND_TRUTH,
        optional: ["tag", "id", "prompt"],
        other_prompts: &[],
    };
    let file = DataFile::parse(
        &FileSource::new(path.to_owned(), Digest::default()),
        format,
        bytes,
        wanted,
    )?;
    file.check_as_typed(wanted, Answers::of([worker]))?;
    let row = |index| {
        file.with_row(index, |columns, default_id| {
            let response = response(&columns)?;
            let prompt = prompt(columns, default_id, worker)?;
            check(&prompt).map(|()| (prompt, response))
        })
    };
    (0..file.row_count()).map(row).collect()
}

fn response(columns: &Columns) -> Result<Response, String> {
    let text = match columns.get(RESPONSE) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) => number.to_string(),
        Some(_) => return Err(format!("column `{RESPONSE}` has to be a string")),
        None => return Err(missing(columns, RESPONSE)),
    };
    let finish = match scalar(columns, "finish")? {
        Some(name) => serde_json::from_value(name.into())
            .map_err(|error| format!("column `finish`: {:.200}", error.to_string()))?,
        None => Finish::EndToken,
    };
    let ids = columns.get("response_ids").and_then(|ids| serde_json::from_value(ids.clone()).ok());
    Ok(Response {
        ids: ids.unwrap_or_default(),
        log_probs: Vec::new(),
        text,
        finish,
        routes: Vec::new(),
    })
}

fn prompt(
    mut columns: Columns,
    default_id: String,
    worker: RewardWorker,
) -> Result<Prompt, String> {
    let truth = crate::recipe::or_verls(&columns, GROUND_TRUTH);
    let text_of = |name| reference_text(&columns, name).unwrap_or_default();
    let ground_truth = match worker.needs_ground_truth() {
        true => scalar(&columns, truth)?.ok_or_else(|| missing(&columns, GROUND_TRUTH))?,
        false => text_of(truth),
    };
    let row_id = ["row_id", "id"].iter().find_map(|name| reference_text(&columns, name));
    let text = columns.get("prompt").and_then(Value::as_str).unwrap_or_default().to_owned();
    let (domain, tag) = (text_of("domain"), text_of("tag"));
    // `reroll rollouts` keeps the data's own columns apart from what the run added.
    let index = columns.get("group").and_then(Value::as_u64).unwrap_or_default() as u32;
    match columns.get_mut("columns") {
        Some(Value::Object(own)) => columns = std::mem::take(own),
        _ => columns.retain(|name, _| ![RESPONSE, "finish", "response_ids"].contains(&&**name)),
    }
    let row_id = row_id.unwrap_or(default_id);
    Ok(Prompt {
        index,
        row_id,
        domain,
        tag,
        text,
        ids: Vec::new(),
        ground_truth,
        columns,
        stored_columns: None,
    })
}
