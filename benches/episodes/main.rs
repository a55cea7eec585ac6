//! `ops/bench episodes`: what the kept cache saves, and what a recipe's game gives without a model.

mod baselines;

use std::process::Command;
use std::time::Instant;

const RECIPE: &str = "configs/frozen_lake.yaml";
/// Eight lakes that ten turns cannot cross, with a prompt of the usual length.
const TEN_TURNS: [&str; 7] = [
    "val_env_manager.tags=[Wide]",
    "val_env_manager.num_env_groups=8",
    "val_batch_size=8",
    "sequence_length=2048",
    "custom_envs.Wide={env_type:frozen_lake,max_steps:10,max_tokens_per_step:8}",
    "custom_envs.Wide.env_config={size:7,p:1.0,min_moves:11,is_slippery:false}",
    "custom_envs.Wide.agent_template='Turn {turn_idx}:\n{observation}\nDecide the next action:'",
];

fn seconds(keeps_cache: bool) -> f64 {
    let started = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_reroll"));
    command.args(["eval", RECIPE, &format!("keep_episode_cache={keeps_cache}")]).args(TEN_TURNS);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    started.elapsed().as_secs_f64()
}

fn main() {
    baselines::print(RECIPE);
    let (kept, without) = (seconds(true), seconds(false));
    println!(
        "8 episodes of 10 turns, with start-up: {kept:.1} s with the cache kept, {without:.1} s \
         without; {:.1} times as fast (target: 2)",
        without / kept
    );
}
