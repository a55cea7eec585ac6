use crate::{harness::*, nats::Nats};
use std::fs;

#[test]
fn a_run_gets_its_variables_and_logs_none() {
    let run = Run::new(&["system_envs={HF_HUB_OFFLINE:'1',HF_HUB_CACHE:/global-cache}"]);
    let own =
        format!("actor_train.system_envs.HF_HUB_CACHE={}/own-cache", run.dir.path().display());
    run.launch(&["pretrain=some/model"]).wait().says(2, "/global-cache holds no");
    let ended = run.launch(&["pretrain=some/model", &own]).wait().says(2, "/own-cache holds no");
    ended.says(2, "actor_train.system_envs.HF_HUB_CACHE also holds for actor_infer");

    run.launch(&["max_steps=1"]).wait().ok();
    assert!(!format!("{:?}", run.records()).contains("global-cache"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_gets_the_variables_of_its_role() {
    let (nats, file) =
        (Nats::start(), tempfile::Builder::new().suffix(".yaml").tempfile().unwrap());
    let own = "  arithmetic:\n    system_envs: {TOKIO_WORKER_THREADS: '60'}\n";
    let text = fs::read_to_string(TINY).unwrap().replace("  arithmetic:\n", own);
    fs::write(&file, text + "system_envs: {TOKIO_WORKER_THREADS: '30'}\n").unwrap();
    for (service, threads) in [("reward", 60), ("advantage", 30)] {
        let worker = spawn(&[
            "serve",
            service,
            "--nats",
            &nats.url,
            "--config",
            file.path().to_str().unwrap(),
        ]);
        wait_until("the worker serves", || worker.stderr().contains("is serving"));
        let found = entries(format!("/proc/{}/task", worker.id())).len();
        assert!((threads..threads + 30).contains(&found), "{service} has {found} threads");
    }
}
