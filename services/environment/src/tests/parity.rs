//! Comparisons with what ROLL's environments and managers do. Where a case holds one of its
//! defects, the test asserts the right behaviour and says which defect.

use super::{CALL, Policy, factory, group_of, play, says};
use crate::environment::{Call, Environment, Fault, Outcome};
use crate::games::{ActionReader, Board, FrozenLake, Game, Grid, Lake, Room, Sokoban};
use crate::manager::INVALID_HINT;
use crate::python_tool::{Execution, RESULT_LABEL, run_block};
use crate::tools::{BUDGET_NOTICE, Tool, ToolOutput, WithTools};
use reroll_config::{Config, CustomEnv, FrozenLakeArgs, GameArgs, SokobanArgs};
use reroll_protocol::{Cue, Words};
use reroll_text::{ChatTemplate, Dialogue, Tokenizer};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::path::PathBuf;

fn cases(subject: &str) -> Vec<Value> {
    let shipped = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference");
    let folder = std::env::var_os("REROLL_REFERENCE").map_or_else(shipped, PathBuf::from);
    let text = std::fs::read_to_string(folder.join(format!("agentic/{subject}.json"))).unwrap();
    let cases: Vec<Value> = typed(&serde_json::from_str::<Value>(&text).unwrap()["cases"]);
    assert!(!cases.is_empty());
    cases
}

fn typed<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn has_note(case: &Value, defect: &str) -> bool {
    case["note"].as_str().is_some_and(|note| note.contains(defect))
}

/// Everything in `want`, with numbers within the tolerance.
#[track_caller]
fn expect(case: &Value, found: &Value, want: &Value) {
    match want {
        Value::Object(want) => want.iter().for_each(|(key, want)| expect(case, &found[key], want)),
        Value::Array(items) if found.as_array().is_some_and(|found| found.len() == items.len()) => {
            items.iter().enumerate().for_each(|(at, want)| expect(case, &found[at], want));
        }
        _ => {
            let near = |(a, b): (f64, f64)| (a - b).abs() <= 1e-6 * (1.0 + b.abs());
            let agrees = found.as_f64().zip(want.as_f64()).map_or(found == want, near);
            assert!(agrees, "{}: {found} is not {want}", case["name"]);
        }
    }
}

#[test]
fn parity_env_layout() {
    for case in cases("env_layout") {
        let mut file = case["params"].clone();
        let env = json!({"env_type": "sokoban"});
        let rest = json!({"pipeline": "agentic", "pretrain": "m", "sequence_length": 9, "custom_envs": {"A": env, "B": env}});
        file.as_object_mut().unwrap().extend(typed::<serde_json::Map<_, _>>(&rest));
        let config: Config = typed(&file);
        let (train, manager) = (config.train_episodes(), &config.train_env_manager);
        // ROLL ignores tags beyond the partition.
        let is_wrong = case["outputs"]["error"].is_string()
            || manager.tags.len() != manager.num_groups_partition.len();
        assert_eq!(config.validate().is_err(), is_wrong, "{}", case["name"]);
        if is_wrong {
            continue;
        }
        let mut envs = Vec::new();
        for (group, tag) in
            train.partition().into_iter().flat_map(|(tag, n)| vec![tag; n]).enumerate()
        {
            for worker in (0..train.members()).map(|member| train.worker(group, member)) {
                envs.push(
                    json!({"env_id": envs.len(), "worker": worker, "group_id": group, "tag": tag}),
                );
            }
        }
        let found = json!({
            "train_max_traj_per_env": train.episodes_per_env_max(),
            "val_max_traj_per_env": config.val_episodes().episodes_per_env_max(),
            "train_workers": envs[envs.len() - 1]["worker"].as_u64().unwrap() + 1,
            "train_envs": envs,
        });
        expect(&case, &found, &case["outputs"]);
    }
}

#[test]
fn parity_action_parse() {
    for case in cases("action_parse") {
        let params = &case["params"];
        let reader = ActionReader::new(
            params["action_pattern"].as_str().unwrap(),
            typed(&params["special_token_list"]),
        );
        let mut groups = reader.unwrap().read(case["inputs"]["text"].as_str().unwrap());
        let word = groups.pop();
        let action = match &params["action_lookup"] {
            Value::Null => json!(word),
            _ => {
                let game = Game::new(typed(params), Sokoban::new(SokobanArgs::default())).unwrap();
                json!(word.as_ref().and_then(|word| Some(game.action(word)?.0)))
            }
        };
        let [word, thought] = [word, groups.pop()].map(Option::unwrap_or_default);
        let found = json!({"action": action, "action_content": word, "think_content": thought});
        expect(&case, &found, &case["outputs"]);
    }
}

/// A map's grid, and the cells that have one of some symbols.
fn read_map(map: &Value) -> (Grid, impl Fn(&str) -> Vec<usize>) {
    let rows: Vec<String> = typed(map);
    let grid = Grid { rows: rows.len(), columns: rows[0].chars().count() };
    let cells = Vec::from_iter(rows.concat().chars());
    (grid, move |symbols: &str| {
        (0..cells.len()).filter(|&at| symbols.contains(cells[at])).collect()
    })
}

fn lake(settings: &Value, map: &Value) -> Game<FrozenLake> {
    let (args, (grid, having)): (FrozenLakeArgs, _) = (typed(settings), read_map(map));
    let mut game = Game::new(args.game.clone(), FrozenLake::new(args)).unwrap();
    let holes = (0..grid.cells()).map(|cell| having("H").contains(&cell)).collect();
    game.board.lake = Lake { grid, holes, player: having("S")[0], goal: having("G")[0] };
    game
}

fn check_game<B: Board>(case: &Value, mut game: Game<B>, want: &Value) {
    let (first, columns) = (game.observation(), game.board.grid().columns);
    let step = |action: &String| {
        let Outcome { observation, reward, terminated, truncated, info } =
            game.step(&CALL, action).unwrap();
        let player = [game.board.player() / columns, game.board.player() % columns];
        let mut found = json!({
            "observation": observation, "player": player, "reward": reward,
            "terminated": terminated, "truncated": truncated,
        });
        found.as_object_mut().unwrap().extend(info.metrics);
        found
    };
    let steps = Vec::from_iter(typed::<Vec<String>>(&case["inputs"]["actions"]).iter().map(step));
    expect(case, &json!({"initial_observation": first, "steps": steps}), want);
}

#[test]
fn parity_frozen_lake() {
    for case in cases("frozen_lake") {
        check_game(&case, lake(&case["params"], &case["inputs"]["map"]), &case["outputs"]);
    }
}

#[test]
fn parity_sokoban() {
    for case in cases("sokoban") {
        let (args, (grid, having)): (GameArgs, _) =
            (typed(&case["params"]), read_map(&case["inputs"]["map"]));
        let mut game = Game::new(args, Sokoban::new(SokobanArgs::default())).unwrap();
        let floor = (0..grid.cells()).map(|cell| !having("#").contains(&cell)).collect();
        game.board.room = Room {
            grid,
            floor,
            targets: having("O√S"),
            boxes: having("X√"),
            player: having("PS")[0],
        };
        let mut want = case["outputs"].clone();
        if has_note(&case, "A11") {
            // A box that starts on its target earns nothing, and the turn limit always truncates.
            let steps = want["steps"].as_array_mut().unwrap();
            steps[0]["reward"] =
                json!(steps[0]["reward"].as_f64().unwrap() - having("√").len() as f64);
            for step in steps {
                step["truncated"] = json!(step["terminated"] == true && step["success"] == false);
            }
        }
        check_game(&case, game, &want);
    }
}

struct Question;

impl Environment for Question {
    fn reset(&mut self, _: &Call<'_>, _: u64) -> Result<Option<Outcome>, Fault> {
        Ok(Some(Outcome::showing("Q".into())))
    }

    fn step(&mut self, _: &Call<'_>, _: &str) -> Result<Outcome, Fault> {
        Ok(Outcome { reward: 1.0, terminated: true, ..Outcome::showing("END".into()) })
    }
}

impl Tool for Question {
    fn instruction(&self) -> &str {
        "HOWTO"
    }

    fn run(&self, _: &Call<'_>, response: &str) -> Result<Option<ToolOutput>, Fault> {
        run_block(response, |code| {
            let (ended_well, stdout, stderr) = match code {
                "ok" => (true, " 42\n", ""),
                "bad" => (false, "", "boom"),
                _ => (true, "", ""),
            };
            Ok(Execution { ended_well, stdout: stdout.into(), stderr: stderr.into() })
        })
    }
}

#[test]
fn parity_tool_wrapper() {
    for case in cases("tool_wrapper") {
        let budget = typed(&case["params"]);
        let mut env = WithTools::new(Box::new(Question), &Question, &budget);
        let first = env.reset(&CALL, 0).unwrap().unwrap().observation;
        let step = |action: &String| {
            let Outcome { observation, reward, terminated, info, .. } =
                env.step(&CALL, action).unwrap();
            let observation = observation
                .replace(RESULT_LABEL, "<RESULT_LABEL>")
                .replace(BUDGET_NOTICE, "<BUDGET_NOTICE>");
            let mut found = json!({
                "observation": observation, "reward": reward, "terminated": terminated,
                "use_tool": info.use_tool,
            });
            found.as_object_mut().unwrap().extend(info.metrics);
            found
        };
        let steps =
            Vec::from_iter(typed::<Vec<String>>(&case["inputs"]["actions"]).iter().map(step));
        let mut want = case["outputs"].clone();
        // Unlike in ROLL, only a tool's output gets the role `tool`.
        for step in want["steps"].as_array_mut().unwrap() {
            step["use_tool"] = json!(step["observation"] != "END");
        }
        expect(&case, &json!({"initial_observation": first, "steps": steps}), &want);
    }
}

/// The case's map and instruction, in place of generated ones.
struct Fixed(Game<FrozenLake>, String);

impl Environment for Fixed {
    fn reset(&mut self, _: &Call<'_>, _: u64) -> Result<Option<Outcome>, Fault> {
        let mut outcome = Outcome::showing(self.0.observation());
        outcome.info.env_instruction = Some(self.1.clone());
        Ok(Some(outcome))
    }

    fn step(&mut self, call: &Call<'_>, response: &str) -> Result<Outcome, Fault> {
        self.0.step(call, response)
    }
}

/// The user message of `turn`, with all of the last `history_length` turns.
fn with_right_history(case: &Value, turn: usize) -> String {
    let (params, mut game) =
        (&case["params"], lake(&case["params"]["env_config"], &case["inputs"]["map"]));
    let (mut records, mut seen) = (Vec::new(), Vec::new());
    for (step, response) in (1..=turn).zip(typed::<Vec<String>>(&case["inputs"]["responses"])) {
        let before = seen.push_mut(game.observation());
        let Outcome { reward, info, .. } = game.step(&CALL, &response).unwrap();
        let hint = if info.metrics["action_is_valid"] == true { "" } else { INVALID_HINT };
        let action = info.action_content.unwrap();
        records.push(format!(
            "(step: {step}, observation: {before}, action: {action}{hint}, reward: {reward})"
        ));
    }
    let first = turn.saturating_sub(typed(&params["history_length"]));
    let (history, current) = match params["manager"] == "step" {
        true => (records[first..].join(", "), game.observation()),
        false => (seen[first..].join("\n"), game.observation() + "\n"),
    };
    let values = [
        ("{env_instruction}", typed(&params["env_instruction"])),
        ("{step_count}", turn.to_string()),
        ("{current_step}", (turn + 1).to_string()),
        ("{history_length}", (turn - first).to_string()),
        ("{max_response_length}", params["max_tokens_per_step"].to_string()),
        ("{history}", history),
        ("{current_observation}", current),
    ];
    values.iter().fold(typed(&params["agent_template"]), |text: String, (name, value)| {
        text.replace(name, value)
    })
}

/// The case's outputs without ROLL's defects.
fn right_episode(case: &Value) -> Value {
    let (mut want, params) = (case["outputs"].clone(), &case["params"]);
    let remove = |from: &mut Value, keys: &[&str]| {
        keys.iter().for_each(|key| drop(from.as_object_mut().unwrap().remove(*key)))
    };
    if let Value::Object(corrected) = &case["corrected"] {
        want["rows"][0].as_object_mut().unwrap().extend(corrected.clone());
        for (turn, span) in typed::<Vec<[u64; 2]>>(&corrected["response_spans"]).iter().enumerate()
        {
            want["turns"][turn]["context_length"] = json!(span[0]);
        }
    }
    for turn in (0..want["turns"].as_array().unwrap().len()).filter(|_| has_note(case, "A3")) {
        let content = &mut want["turns"][turn]["new_messages"][1]["content"];
        let right = json!(with_right_history(case, turn));
        if std::mem::replace(content, right.clone()) != right {
            remove(&mut want["turns"][turn], &["context_length"]);
            remove(
                &mut want["rows"][turn],
                &["text", "input_ids", "response_spans", "prompt_length"],
            );
        }
    }
    // Unlike ROLL, we report the penalty that was paid.
    let invalid = 1.0 - want["metrics"]["env/Lake/action_is_valid"].as_f64().unwrap();
    want["metrics"]["env/Lake/format_penalty"] =
        json!(invalid * params["env_config"]["format_penalty"].as_f64().unwrap());
    want
}

#[test]
fn parity_episodes() {
    let folder = reroll_text::resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let mut tokenizer = Tokenizer::load(&folder).unwrap();
    let template = ChatTemplate::named("native", &tokenizer, 0).unwrap();
    for case in cases("episodes") {
        let (params, inputs) = (&case["params"], &case["inputs"]);
        let settings = CustomEnv { env_manager_cls: typed(&params["manager"]), ..typed(params) };
        let game = lake(&params["env_config"], &inputs["map"]);
        let factory = factory(settings, |_, _| {
            Box::new(Fixed(game.clone(), typed(&params["env_instruction"])))
        });
        let config: Config = typed(&json!({
            "pipeline": "agentic", "sequence_length": params["sequence_length"],
            "train_env_manager": {"generating_args": {"max_new_tokens": params["max_new_tokens"]}},
        }));
        let (mut dialogue, mut turns) = (Dialogue::default(), Vec::new());
        let answer = |cues: &[Cue]| {
            let Cue { turn, words, max_new_tokens, .. } = &cues[0];
            let added = dialogue.say(*turn, words, &template, &mut tokenizer).unwrap();
            let context = dialogue.ids().len();
            let Some(room) = config.turn_room(&config.sampling(), context, *max_new_tokens) else {
                return vec![None];
            };
            let messages = match words {
                Words::Opening { system, user, .. } => {
                    json!([{"role": "system", "content": system}, {"role": "user", "content": user}])
                }
                Words::User(user) | Words::Tool(user) => json!([{"role": "user", "content": user}]),
            };
            turns.push(json!({"new_messages": messages, "context_length": context, "max_new_tokens": room}));
            let ids: Vec<u32> = typed(&inputs["response_ids"][turn]);
            dialogue.hear(&ids);
            vec![Some(says(added, ids.clone(), &tokenizer.decode(&ids).unwrap()))]
        };
        let played = play(config.clone(), &factory, &mut Policy { is_exact: true, answer });
        if case["outputs"]["error"].is_string() {
            assert!(played.err().unwrap().message.contains("fills sequence_length"));
            continue;
        }
        let group = group_of(played.unwrap());
        let (episode, mut states) = (&group.episodes[0], Vec::new());
        let rows = episode.rows().zip(group.sequences()).enumerate().map(|(step, (turns, row))| {
            let rewards = Vec::from_iter(turns.iter().map(|turn| turn.reward));
            if !states.contains(&&turns[0].observation) {
                states.push(&turns[0].observation);
            }
            json!({
                "episode_score": episode.verdict().score,
                "last_token_score": rewards.iter().sum::<f64>(),
                "step_scores": if episode.is_stepwise { json!(rewards[0]) } else { json!(rewards) },
                "step": step,
                "state_class": states.iter().position(|state| **state == turns[0].observation),
                "text": tokenizer.decode(&row.ids).unwrap(),
                "response_spans": Vec::from_iter(row.spans.iter().map(|span| [span.start, span.end])),
                "prompt_length": row.spans[0].start,
                "input_ids": row.ids,
            })
        });
        let own = episode.metrics.iter().map(|(name, value)| (format!("env/Lake/{name}"), *value));
        let metrics = Value::from_iter(
            own.chain([("env/response_length".into(), episode.response_length())]),
        );
        let found = json!({"turns": turns, "rows": Vec::from_iter(rows), "metrics": metrics});
        expect(&case, &found, &right_episode(&case));
    }
}
