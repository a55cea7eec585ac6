//! Reward models that the built-in engine cannot compute. Each runs in a child process of transformers.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use reroll_config::{Dtype, ModelRole, Placement};
use reroll_engines::Package;
use reroll_model::Site;
use reroll_protocol::{Asked, Digest, Failure, Job, Message, ModelSource};
use reroll_sandbox::Process;
use serde_json::{Value, json};

/// By their models' digests. All workers of a process share them, and take turns.
static CHILDREN: Mutex<BTreeMap<Digest, Process>> = Mutex::new(BTreeMap::new());

/// None for a response that makes the text longer than the model's context.
pub fn ratings(
    job: &Job<'_>,
    (source, dtype): (&ModelSource, Dtype),
    asked: &Asked,
    responses: &[&str],
) -> Result<Vec<Option<f32>>, Failure> {
    let (config, judges) = (job.assignment.config(), &job.assignment.inputs().judges);
    let blame =
        |cause: &dyn std::fmt::Display| format!("the reward model {}: {cause}", source.name);
    let mut children = CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
    children
        .retain(|held, child| !child.has_ended() && judges.values().any(|it| it.digest() == *held));
    let child = match children.entry(source.digest()) {
        Entry::Occupied(held) => held.into_mut(),
        Entry::Vacant(slot) => {
            source.verify(|_| true)?;
            let python = Package::Transformers.python()?.display().to_string();
            let words = [python, "-c".into(), include_str!("classifier.py").into()];
            let command = config.variables(|role| role == "actor_infer").command(&words);
            let child = Process::spawn(command.map_err(Failure::invalid)?);
            slot.insert(child.map_err(|cause| Failure::invalid(blame(&cause)))?)
        }
    };
    let placement = Placement { dtype, ..config.placement(ModelRole::ActorInfer) };
    let request = json!({
        "folder": source.folder.to_string_lossy(),
        "dtype": if Site::usable_dtype(placement) == Dtype::Fp32 { "float32" } else { "bfloat16" },
        "wants_gpu": !placement.gpus.is_empty(),
        "threads": job.assignment.threads,
        "trust_remote_code": config.trust_remote_code,
        "rows": Vec::from_iter(responses.iter().map(|response| row(asked, response))),
    });
    let reply = child
        .call(request, Duration::from_secs(config.rpc_timeout), &|| job.check_cancelled().is_err());
    let reply = reply.inspect_err(|_| child.end("it did not answer"));
    job.check_cancelled()?;
    let mut reply = reply.map_err(|cause| Failure::transient(blame(&cause)))?;
    serde_json::from_value(reply["scores"].take()).map_err(|_| {
        Failure::invalid(blame(&reply["error"].as_str().unwrap_or("it gave no scores")))
    })
}

/// A model without a chat template reads a chat's messages as paragraphs.
fn row(asked: &Asked, response: &str) -> Value {
    match asked {
        Asked::Text(prompt) => json!({"text": format!("{prompt}{response}")}),
        Asked::Chat(chat) => {
            let chat = chat.clone().answered(response);
            let text = Vec::from_iter(chat.messages.iter().map(Message::text)).join("\n\n");
            json!({"messages": chat.messages, "tools": chat.tools, "text": text})
        }
    }
}
