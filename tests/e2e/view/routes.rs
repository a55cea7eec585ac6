//! What the routes say, held against what `status` and `rollouts` say of the same run.

use super::{View, items};
use crate::harness::{LEARNING_RATE, Run, copy_folder, flip_bit};
use reroll_protocol::Event;
use serde_json::{Value, json};
use std::{collections::BTreeMap, fs};

#[track_caller]
fn assert_close(shown: &Value, logged: &Value) {
    let (shown, logged) = (shown.as_f64().unwrap(), logged.as_f64().unwrap());
    assert!((shown - logged).abs() <= logged.abs() * 1e-6, "{shown} is not {logged}");
}

/// The step and index of every group that the query lists, over all pages.
fn listed(view: &View, query: &str) -> Vec<(u64, u64)> {
    let (mut found, mut from) = (Vec::new(), String::new());
    loop {
        let page = view.get(&format!("groups?split=train&{query}{from}"));
        let place = |it: &Value| (it["step"].as_u64().unwrap(), it["index"].as_u64().unwrap());
        found.extend(items(&page["groups"]).iter().map(place));
        let Value::Object(next) = &page["next"] else { return found };
        from = format!("&from_step={}&from_index={}", next["from_step"], next["from_index"]);
    }
}

#[test]
fn curves_groups_and_searches_agree_with_the_other_commands() {
    // More groups than fit on a page, and enough draws for rows to come round again.
    let run = Run::finished(&["rollout_batch_size=12", "use_kl_loss=false"]);
    let (view, status) = (View::of(&run.path, &[]), run.status());

    for name in items(&view.get("metrics")).iter().map(|name| name.as_str().unwrap()) {
        let logged: Vec<_> = if name.starts_with("val_") {
            let all = items(&status["validations"]).iter();
            all.map(|it| (it["step"].clone(), &it["metrics"][name])).collect()
        } else {
            (0..).zip(items(&status["metrics"])).map(|(n, it)| (json!(n), &it[name])).collect()
        };
        let curve = &view.get(&format!("curves?name={name}"))["run"][name];
        assert!(items(&curve["steps"]).iter().eq(logged.iter().map(|(step, _)| step)), "{name}");
        items(&curve["values"]).iter().zip(logged).for_each(|(a, (_, b))| assert_close(a, b));
    }

    let mut groups = BTreeMap::<_, Vec<Value>>::new();
    for row in run.command("rollouts", &[]).ok().lines() {
        let place = (row["step"].as_u64().unwrap(), row["group"].as_u64().unwrap());
        groups.entry(place).or_default().push(row);
    }
    for ((step, index), rows) in &groups {
        let group = view.get(&format!("group?split=train&step={step}&index={index}"));
        assert_eq!((&group["row"], &group["prompt"]), (&rows[0]["row_id"], &rows[0]["prompt"]));
        assert_eq!(items(&group["responses"]).len(), rows.len());
        for (shown, row) in items(&group["responses"]).iter().zip(rows) {
            assert_eq!(shown["grade"]["reason"], row["verdict"]);
            assert_close(&shown["advantage"], &row["advantage"]);
            let pieces = items(&shown["pieces"]).iter();
            let text: String = pieces.clone().map(|piece| piece[0].as_str().unwrap()).collect();
            assert_eq!(text.trim_end_matches("<|im_end|>"), row["response"]);
            let tokens: u64 = pieces.map(|piece| piece[2].as_u64().unwrap()).sum();
            assert_eq!(tokens as usize, items(&row["response_ids"]).len());
        }
    }

    view.summary_when("prompts are indexed", |summary| summary["run"]["prompts_indexed"] == 1.0);
    let repeated = groups[&(5, 0)][0]["row_id"].as_str().unwrap();
    let correct = |rows: &[Value]| rows.iter().filter(|row| row["verdict"] == "correct").count();
    let mentions = |rows: &[Value], text: &str| {
        let mut texts =
            rows.iter().flat_map(|row| ["row_id", "prompt", "response"].map(|it| &row[it]));
        texts.any(|it| it.as_str().unwrap().to_lowercase().contains(text))
    };
    let check = |query: &str, passes: &dyn Fn(&[Value]) -> bool| {
        let mut expected = Vec::from_iter(groups.keys().copied().filter(|at| passes(&groups[at])));
        expected.sort_by_key(|(step, index)| (u64::MAX - step, *index));
        assert_eq!(listed(&view, query), expected, "{query}");
        expected.len()
    };
    assert_eq!(check("domain=arithmetic", &|_| true), 72);
    assert_eq!(check("domain=other", &|_| false), 0);
    assert_eq!(check("step=2", &|rows| rows[0]["step"] == 2), 12);
    assert!(check("outcome=mixed", &|rows| (1..4).contains(&correct(rows))) > 0);
    assert!(check("outcome=none_correct", &|rows| correct(rows) == 0) > 0);
    assert!(check("verdict=correct", &|rows| correct(rows) > 0) > 0);
    // The first search leaves the sketches that the later ones use.
    assert!(check("text=11", &|rows| mentions(rows, "11")) > 0);
    assert!(check("text=WHAT+IS+9", &|rows| mentions(rows, "what is 9")) > 0);
    assert_eq!(check("text=zebra", &|_| false), 0);
    assert_eq!(check(&format!("row={repeated}"), &|rows| rows[0]["row_id"] == repeated), 2);
    assert_eq!(items(&view.get(&format!("prompt?split=train&row={repeated}"))["draws"]).len(), 2);
}

#[test]
fn a_fork_finds_its_parent_or_is_told() {
    let parent = Run::finished(&["max_steps=3", "~validation"]);
    let (fork, ended) = parent.fork(1, &[&format!("{LEARNING_RATE}=0.01"), "max_steps=2"]);
    ended.ok();
    let parent_steps = |view: View| {
        view.summary_when("the parent is read", |it| it["parent"]["curves_version"] == 3);
        view.get("curves?name=actor/lr")["parent"]["actor/lr"]["steps"].clone()
    };
    assert_eq!(parent_steps(View::of(&fork.path, &[])), json!([0, 1, 2]));

    let elsewhere = Run::new(&[]);
    fs::rename(&parent.path, &elsewhere.path).unwrap();
    // Another run in the parent's old place must not pass for it.
    copy_folder("tests/fixtures/stored-run-1", &parent.path);
    let summary = View::of(&fork.path, &[]).get("run");
    assert!(summary["parent"].is_null());
    let marks = items(&summary["run"]["marks"]).iter();
    let marks = Vec::from_iter(marks.map(|mark| json!([mark["kind"], mark["step"]])));
    assert_eq!(marks, [json!(["fork", 1]), json!(["config", 1])]);
    let told = View::of(&fork.path, &["--parent", &elsewhere.path]);
    assert_eq!(parent_steps(told), json!([0, 1, 2]));

    fs::rename(&elsewhere.path, fork.dir.path().join("beside")).unwrap();
    assert_eq!(parent_steps(View::of(&fork.path, &[])), json!([0, 1, 2]));
}

#[test]
fn what_is_intact_is_shown_without_the_model_a_blob_or_the_logs_end() {
    let run = Run::finished(&["max_steps=2", "~validation"]);
    run.tamper(|event| match event {
        Event::RunStarted { setup, .. } => setup.inputs.model.folder = run.dir.path().join("gone"),
        Event::GroupsGenerated { round, shard: 0, groups, .. } if round.step.0 == 0 => {
            flip_bit(&run.folder().blob(groups[0].blob))
        }
        Event::StepTrained { step, .. } if step.0 == 1 => step.0 = 7,
        _ => {}
    });
    let view = View::of(&run.path, &[]);
    let summary = view.get("run");
    assert!(summary["damage"].as_str().unwrap().contains("contradicts"), "{summary}");
    assert_eq!(summary["run"]["standing"]["step"], 1);

    let page = view.get("groups?split=train&step=0");
    let is_unreadable = items(&page["groups"]).iter().map(|group| group["error"].is_string());
    assert_eq!(Vec::from_iter(is_unreadable), [true, false, false, false]);
    let damaged = view.send("GET /api/group?split=train&step=0&index=0", &[]);
    assert!(damaged.status == 500 && damaged.body.contains("damaged"), "{}", damaged.body);

    let group = view.get("group?split=train&step=0&index=1");
    assert!(group["notes"][0].as_str().unwrap().contains("tokenizer"));
    let response = &group["responses"][0];
    assert!(response["pieces"].is_null() && response["text"].is_string());
}
