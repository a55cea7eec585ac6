//! Builds the message that the model sees at each turn, as ROLL's environment managers do.

use crate::environment::{Outcome, VALID_METRIC};
use reroll_config::{CustomEnv, Manager, fill_template};
use reroll_protocol::Words;

pub const INVALID_HINT: &str = " (not a valid action: follow the format exactly)";

/// The observation as the manager shows it, which is also what makes two states the same.
pub fn state(settings: &CustomEnv, outcome: &Outcome) -> String {
    match settings.manager() {
        Some(Manager::StepConcat) => format!("{}\n{}", outcome.observation, suffix(outcome)),
        _ => outcome.observation.clone(),
    }
}

fn suffix(outcome: &Outcome) -> &str {
    outcome.info.suffix.as_deref().unwrap_or_default()
}

/// The next turn's message. `outcomes` holds the result of `reset`, then that of each response.
pub fn words(
    settings: &CustomEnv,
    outcomes: &[Outcome],
    responses: &[&str],
) -> Result<Words, String> {
    let (turn, manager) = (responses.len(), settings.manager().unwrap_or(Manager::Trajectory));
    let (first, current) = (&outcomes[0], &outcomes[turn]);
    if manager == Manager::Trajectory && turn > 0 && current.info.use_tool {
        return Ok(Words::Tool(current.observation.clone()));
    }
    let window = turn.saturating_sub(settings.history_length)..turn;
    let record = |at: usize| {
        let (Outcome { observation, .. }, Outcome { reward, info, .. }) =
            (&outcomes[at], &outcomes[at + 1]);
        let action = info.action_content.as_deref().unwrap_or(responses[at]);
        let hint = if info.metric(VALID_METRIC) == Some(0.0) { INVALID_HINT } else { "" };
        let step = at + 1;
        format!(
            "(step: {step}, observation: {observation}, action: {action}{hint}, reward: {reward})"
        )
    };
    let instruction = first.info.env_instruction.as_ref();
    let user = fill_template(settings.template(), |name| {
        Some(match name {
            "observation" | "current_observation" => state(settings, current),
            "turn_idx" | "current_step" => (turn + 1).to_string(),
            "step_count" => turn.to_string(),
            "actions_left" => (settings.max_steps - turn).to_string(),
            "max_response_length" => settings.max_tokens_per_step.to_string(),
            "suffix" => suffix(current).to_owned(),
            "env_instruction" => instruction.cloned().unwrap_or_default(),
            "history_length" => window.len().to_string(),
            "history" if manager == Manager::Step => {
                Vec::from_iter(window.clone().map(record)).join(", ")
            }
            "history" => Vec::from_iter(outcomes[window.clone()].iter().map(|it| &*it.observation))
                .join("\n"),
            _ => return None,
        })
    })?;
    let user = match (manager, turn, instruction) {
        (Manager::Trajectory, 1.., _) => return Ok(Words::User(user)),
        (Manager::Trajectory, 0, Some(instruction)) => format!("{instruction}\n{user}"),
        _ => user,
    };
    let (system, tools) = (settings.agent_system_template.clone(), first.info.tools.clone());
    Ok(Words::Opening { system, user, tools })
}
