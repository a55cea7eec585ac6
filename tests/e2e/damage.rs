use crate::harness::*;
use reroll_protocol::{Event, Step};
use std::{fs, path::Path, process::Command};

#[test]
fn a_damaged_log_is_named_and_its_intact_part_is_read_and_forked() {
    let flip: fn(&mut Vec<u8>, usize) = |bytes, at| bytes[at] ^= 1;
    for damage in [flip, Vec::truncate] {
        let run = Run::finished(&[]);
        let digest = run.digest();
        let fifth = run.events("StepTrained")[4]["weights"].as_str().unwrap().to_owned();
        let path = entries(run.folder().0.join("log"))[1].join("db");
        let mut bytes = fs::read(&path).unwrap();
        // sled may hold several copies of an event, and one whole copy is enough.
        while let Some(at) = bytes.windows(64).position(|window| window == fifth.as_bytes()) {
            damage(&mut bytes, at);
        }
        fs::write(&path, bytes).unwrap();

        run.launch(&["max_steps=8"])
            .wait()
            .says(1, "is missing or corrupt")
            .says(1, "4 steps are intact");
        assert_eq!(run.command("status", &["--json"]).says(1, "is damaged").lines()[0]["step"], 4);
        assert!(run.command("log", &["--json"]).says(1, "is damaged").lines().len() > 40);
        run.command("replay", &[]).says(1, "is damaged");
        assert_eq!(run.fork(4, &[]).0.digest(), digest);
    }
}

#[test]
fn a_damaged_or_missing_blob_is_named_and_never_trained_on() {
    for (damage, words) in [
        (flip_bit as fn(&Path), "is damaged"),
        (|path| fs::remove_file(path).unwrap(), "is missing"),
    ] {
        let run = Run::finished(&[]);
        let digest = run.digest();
        let of_step_4 =
            |event: &Event| matches!(event, Event::AdvantagesComputed { step: Step(4), .. });
        let blob =
            run.records().iter().find(|record| of_step_4(&record.event)).unwrap().event.blobs()[0];
        damage(&run.folder().blob(blob));
        fs::remove_dir_all(&entries(run.folder().checkpoints())[1]).unwrap();

        run.launch(&["max_steps=7"]).wait().says(1, &format!("{blob} {words}"));
        assert_eq!(run.status()["step"], 6);
        run.command("replay", &[]).says(1, &format!("{blob} {words}"));
        run.fork(5, &[]).1.says(1, "--step 4");
        assert_eq!(run.fork(4, &["max_steps=6"]).0.digest(), digest);
    }
}

#[test]
fn a_damaged_checkpoint_is_named_and_rebuilt_from_the_log() {
    let run = Run::finished(&[]);
    let file = entries(run.folder().checkpoints())[1].join("optimizer.safetensors");
    flip_bit(&file);
    run.fork(6, &[])
        .1
        .says(0, "optimizer.safetensors is damaged")
        .says(0, "the checkpoint at step 3");
    run.launch(&["max_steps=8"]).wait().says(0, file.to_str().unwrap());
    assert_eq!(run.events("CheckpointLost").len(), 1);
    assert_eq!(run.digest(), Run::finished(&["max_steps=8"]).digest());
}

#[test]
fn changed_data_or_a_changed_model_is_refused_by_name_but_moved_ones_are_not() {
    let inputs = tempfile::tempdir().unwrap();
    let (first, second) = (inputs.path().join("first"), inputs.path().join("second"));
    copy_folder("tests/fixtures", &first);
    let run = Run::new(&[]);
    let launch = |root: &Path, steps| {
        let root = root.display();
        run.launch(&[
            &format!("pretrain={root}/tiny-chat"),
            &format!("actor_train.data_args.file_name={root}/tiny-train.jsonl"),
            steps,
        ])
        .wait()
    };
    launch(&first, "max_steps=2").ok();
    fs::rename(&first, &second).unwrap();
    launch(&second, "max_steps=6").ok();
    assert_eq!(run.digest(), Run::finished(&[]).digest());
    for name in ["tiny-train.jsonl", "tiny-chat/model.safetensors"] {
        flip_bit(&second.join(name));
        launch(&second, "max_steps=7").says(2, &format!("{name} has changed"));
        reroll(&["run", &run.path]).says(2, &format!("{name} has changed"));
        flip_bit(&second.join(name));
    }
}

#[test]
#[ignore = "needs the right to mount a tmpfs"]
fn a_full_disk_stops_the_run_and_it_resumes_once_there_is_room() {
    let digest = Run::finished(&[]).digest();
    // The sizes run out at the log's creation, among the blobs, and in each checkpoint.
    for size in ["4k", "16k", "60k", "150k", "300k", "700k", "1200k", "1800k"] {
        let run = Run::new(&[]);
        let mount = |options: &str| {
            let mut command = Command::new("mount");
            command.args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(run.dir.path());
            command.output().is_ok_and(|output| output.status.success())
        };
        assert!(mount(&format!("size={size}")));
        let full = run.launch(&[]).wait();
        assert!(mount("remount,size=50m"));
        let resumed = run.launch(&[]).wait();
        assert!(
            Command::new("umount").arg("--lazy").arg(run.dir.path()).status().unwrap().success()
        );
        full.says(1, "No space left on device");
        resumed.says(0, &digest);
    }
}
