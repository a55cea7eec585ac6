//! What reroll promises of vLLM and SGLang, whatever their servers do.

use super::mock::{Fault, Mock, RESPONSE};
use super::*;
use crate::{agents, nats::Nats};
use reroll_journal::FileBlobs;
use reroll_protocol::{Event, Group, get_blob};

const ENGINES: [&str; 2] = ["vllm", "sglang"];

fn served_by(engine: &str, mocks: &[&Mock], more: &[&str]) -> Run {
    let urls = Vec::from_iter(mocks.iter().map(|mock| format!("'{}'", mock.url))).join(",");
    let settings = [
        &format!("actor_infer.strategy_args.strategy_name={engine}"),
        &format!("actor_infer.server_urls=[{urls}]"),
        "max_steps=3",
        "~validation",
        // The mock's responses are all alike, so only this moves the weights.
        "entropy_loss_coef=1",
    ];
    Run::new(&[&settings[..], more].concat())
}

fn groups(run: &Run) -> Vec<Group> {
    let events = run.records().into_iter().map(|record| record.event);
    let generated = events.filter(|event| matches!(event, Event::GroupsGenerated { .. }));
    generated
        .flat_map(|event| event.blobs())
        .map(|blob| get_blob(&FileBlobs(run.folder()), blob).unwrap())
        .collect()
}

/// Over NATS, each request's salt names its policy as the folder that was loaded does.
fn assert_never_stale(mock: &Mock) {
    for (folder, body) in &mock.state().generated {
        let salt = body["cache_salt"].as_str().unwrap();
        let expected =
            if salt.starts_with("policy-0-") { "tiny-chat" } else { &salt["policy-".len()..] };
        assert!(folder.ends_with(expected), "{salt} from {folder}");
    }
}

fn wait_for_pause(run: &Run) -> String {
    run.wait_for("the run pauses", |event| matches!(event, Event::Paused { .. }));
    run.command("status", &[]).ok().stdout
}

#[test]
fn an_agents_next_call_sends_the_server_the_ids_that_it_sampled() {
    for engine in ENGINES {
        let mock = Mock::start();
        let own = [agents::FILE, "+agent.system_envs.MODE=growing", "agent.max_calls=3"];
        let settings = [&agents::SELF_SCORED[..1], &agents::SELF_SCORED[2..], &own].concat();
        let run = served_by(engine, &[&mock], &settings);
        run.launch(&[]).wait().ok();
        let asked = Vec::from_iter(mock.state().generated.iter().map(|(_, body)| body.to_string()));
        for row in groups(&run).iter().flat_map(Group::sequences) {
            assert_eq!(row.spans.len(), 3);
            for span in row.spans {
                let prompt = serde_json::to_string(&row.ids[..span.start]).unwrap();
                assert!(
                    asked.iter().any(|body| body.contains(&prompt)) && row.ids[span] == RESPONSE
                );
            }
        }
    }
}

#[test]
fn the_servers_ids_are_logged_through_errors_and_empty_or_cut_off_replies() {
    for engine in ENGINES {
        let mock = Mock::start();
        use Fault::*;
        mock.state().faults = [Status(500), Status(429), Empty, CutOff, NoChoices, Aborted].into();
        let run = served_by(engine, &[&mock], &["max_running_requests=8", "rollout_task_size=4"]);
        run.launch(&[]).wait().says(0, &format!("warning: {engine} server {}", mock.url));
        let groups = groups(&run);
        assert_eq!((groups.len(), mock.state().generated.len()), (12, 18));
        assert_eq!(mock.state().most_in_flight, 8);
        for response in groups.iter().flat_map(|group| &group.responses) {
            assert_eq!(
                (&response.ids[..], &response.log_probs[..]),
                (&RESPONSE[..], &[-1.0, -2.0, -3.0][..])
            );
            assert!(
                response.text != "unused" && response.finish == reroll_protocol::Finish::EndToken
            );
        }
    }
}

#[test]
fn missing_ids_and_refusals_end_the_run_with_the_servers_name() {
    for engine in ENGINES {
        for (fault, words) in
            [(Fault::NoIds, "its reply has no token ids"), (Fault::Status(400), "as planned")]
        {
            let mock = Mock::start();
            mock.state().faults = [fault].into();
            served_by(engine, &[&mock], &[]).launch(&[]).wait().says(2, words).says(2, &mock.url);
        }
    }
}

#[test]
fn sglang_takes_weights_only_with_its_admin_key() {
    let mock = Mock::start();
    mock.state().admin_key = Some("k3y".into());
    let run = served_by("sglang", &[&mock], &[]);
    run.launch(&[]).wait().says(2, "set REROLL_SERVER_KEY");
    spawn_with(&["run", &run.path], &[("REROLL_SERVER_KEY", "k3y")]).wait().ok();
}

#[test]
fn a_stale_server_is_named_and_never_sampled_from() {
    for engine in ENGINES {
        let (nats, sound, stale) = (Nats::start(), Mock::start(), Mock::start());
        *stale.state() =
            mock::Inner { is_stale: true, folder: "tiny-chat".into(), ..Default::default() };
        let run = served_by(engine, &[&stale, &sound], &[]);
        run.launch(&["--nats", &nats.url]).wait().says(0, &format!("{}: it is stale", stale.url));
        [&sound, &stale].into_iter().for_each(assert_never_stale);

        let run = served_by(engine, &[&stale], &["max_task_attempts=1"]);
        let _leader = run.launch(&[]);
        let status = wait_for_pause(&run);
        assert!(status.contains(&stale.url) && status.contains("answers as policy 0"), "{status}");
    }
}

#[test]
fn servers_and_workers_may_die_and_return() {
    for engine in ENGINES {
        let (nats, first, second) = (Nats::start(), Mock::start(), Mock::start());
        let run = served_by(engine, &[&first, &second], &["max_steps=7", "worker_timeout_s=1"]);
        let (grader, url) = (TestGrader::allowing(2, &nats), first.url.clone());
        let leader = run.launch(&["--nats", &nats.url, "--services", "sampler,advantage,trainer"]);
        let worker = serve("rollout", &nats);
        run.wait_for_steps(2);
        assert_never_stale(&first);
        drop(first);
        grader.allow(5);
        run.wait_for_steps(5);
        // It is back with the initial weights, and so is the worker, which knows nothing of that.
        drop(worker);
        let (first, _worker) = (Mock::at(&url), serve("rollout", &nats));
        grader.allow_all();
        leader.wait().ok();
        assert!(!first.state().generated.is_empty());
        [&first, &second].into_iter().for_each(assert_never_stale);
    }
}

#[test]
fn a_hung_request_is_aborted_and_goes_to_another_server() {
    for engine in ENGINES {
        let (hung, sound) = (Mock::start(), Mock::start());
        hung.state().faults = [Fault::Hang; 99].into();
        hung.state().is_unhealthy = true;
        let run = served_by(
            engine,
            &[&hung, &sound],
            &["max_steps=1", "actor_infer.server_timeout_s=0.4"],
        );
        run.launch(&[]).wait().says(0, "it has failed its health check");

        // A healthy server may take as long as the task's deadline allows.
        sound.state().faults = [Fault::Hang; 99].into();
        let run = served_by(engine, &[&sound], &["rpc_timeout=2", "max_task_attempts=1"]);
        let _leader = run.launch(&[]);
        wait_for_pause(&run);
        run.command("stop", &[]).ok();
        wait_until("the requests are aborted", || sound.state().in_flight == 0);
    }
}

#[test]
fn adapters_are_loaded_by_version_and_episodes_keep_their_sampled_ids() {
    for engine in ENGINES {
        let mock = Mock::start();
        let run = served_by(engine, &[&mock], &["actor_train.model_args.lora_target=all-linear"]);
        run.launch(&[]).wait().ok();
        let body = mock.state().generated.pop().unwrap().1;
        assert_eq!(body.get("model").unwrap_or(&body["lora_path"]), &body["cache_salt"]);
        assert!(mock.state().folder.ends_with("tiny-chat"));

        let mock = Mock::start();
        let mut run =
            Run { config: crate::agentic::AGENTIC.into(), ..served_by(engine, &[&mock], &[]) };
        run.settings.retain(|it| it != "~validation");
        run.launch(&[]).wait().ok();
        let rows = Vec::from_iter(groups(&run).iter().flat_map(Group::sequences));
        let row = rows.iter().find(|row| row.spans.len() > 1).expect("an episode has two turns");
        assert!(row.spans.iter().all(|span| row.ids[span.clone()] == RESPONSE));
        let context = serde_json::json!(row.ids[..row.spans[1].start]);
        assert!(
            mock.state()
                .generated
                .iter()
                .any(|(_, it)| it["prompt"] == context || it["input_ids"][0] == context)
        );
    }
}

#[test]
fn weights_are_broadcast_to_a_server_also_after_a_broken_update() {
    let run = Run::new(&[]);
    let settings = [
        &run.output_dir(),
        NAMED,
        "max_steps=4",
        "~validation",
        "entropy_loss_coef=1",
        "actor_train.device_mapping=[0]",
        "actor_infer.strategy_args.strategy_name=sglang",
        "actor_infer.weight_transfer=nccl",
    ];
    let stand_in = std::path::absolute("tests/e2e/engines/sglang_on_cpu").unwrap();
    let variables =
        [("REROLL_SGLANG_PYTHON", "python3"), ("PYTHONPATH", stand_in.to_str().unwrap())];
    let launch =
        |gpus| spawn_with(&[&["run", TINY, gpus], &settings[..]].concat(), &variables).wait();
    launch("actor_infer.device_mapping=[0]").says(2, "that no server uses");
    launch("actor_infer.device_mapping=[1]").says(0, "the planted fault");
    assert!(metric(&run, 3, "actor_train/grad_norm") > 0.0);
    assert!(metric(&run, 3, "actor/train_infer_gap_max") < 1e-4);
}

#[test]
fn servers_and_ranks_take_turns_on_the_devices_that_they_share() {
    let shared =
        ["actor_train.device_mapping=[0]", "actor_infer.device_mapping=[0]", "use_kl_loss=false"];
    let runs = [
        ("sglang", "engines=auto"),
        ("vllm", "actor_train.strategy_args.strategy_name=fsdp2_train"),
    ];
    let [built_in, parked] = runs.map(|(engine, trainer)| {
        let mock = Mock::start();
        let run = served_by(engine, &[&mock], &[&shared[..], &[trainer, NAMED]].concat());
        run.launch(&[]).wait().ok();
        assert!(mock.state().is_asleep && mock.state().sleeps >= 3);
        metric(&run, 2, "actor_train/grad_norm")
    });
    assert!((parked / built_in - 1.0).abs() < 1e-3, "{parked} {built_in}");
}

/// The weights change every step, and the server is killed once.
#[test]
#[ignore = "slow, and needs vLLM"]
fn thorough_a_real_vllm_server_samples_on_the_trainers_scale() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().to_str().unwrap();
    // On a CPU, vLLM has no kernel for the test model's heads, and its reload garbles experts.
    python("make_model.py", &["dense", model]);
    let settings = [
        &format!("pretrain={model}"),
        &format!("{LEARNING_RATE}=3e-3"),
        "actor_train.strategy_args.strategy_name=fsdp2_train",
        "actor_infer.strategy_args={strategy_name:vllm,strategy_config:{enforce_eager:true,enable_chunked_prefill:false}}",
        "actor_infer.generating_args.temperature=0.7",
        "system_envs.VLLM_CPU_KVCACHE_SPACE='1'",
        "entropy_loss_coef=1",
        "use_kl_loss=false",
        "max_steps=4",
    ];
    let (run, nats) = (Run::new(&settings), Nats::start());
    let grader = TestGrader::allowing(2, &nats);
    let leader = run.launch_without_reward(&nats);
    run.wait_for_steps(2);
    kill(processes_with(&["vllm.entrypoints", model])[0]);
    grader.allow_all();
    leader.wait().ok();
    let gaps = [0, 1, 2, 3].map(|step| metric(&run, step, "actor/train_infer_gap_mean"));
    eprintln!("the sampler-trainer gaps are {gaps:?}");
    assert!(gaps.iter().all(|gap| gap.abs() < 1e-5), "{gaps:?}");
}
