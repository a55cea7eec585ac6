//! LoRA: what is stored, and what PEFT makes of it.

use super::*;
use crate::export::largest_gap;
use std::fs;

#[test]
fn peft_and_the_merged_model_give_the_logged_log_probs() {
    let rate = format!("{LEARNING_RATE}=1e-2");
    for target in ["all-linear", "'k_proj,up_proj'"] {
        let target = format!("actor_train.model_args.lora_target={target}");
        let (run, nats) =
            (Run::new(&[&target, &rate, "actor_train.model_args.lora_alpha=24"]), Nats::start());
        run.launch(&["--nats", &nats.url]).wait().ok();
        assert!(largest_gap(&run, 5, 5, &["--adapter"]) < 1e-4);
        assert!(largest_gap(&run, 5, 5, &[]) < 1e-4);
        assert!(largest_gap(&run, 0, 5, &["--adapter"]) > 1e-2, "the adapter has learnt something");
        // The reference is the base, which the policy leaves only as the adapter learns.
        assert!(
            metric(&run, 0, "actor/train_infer_gap_max") < 1e-4
                && metric(&run, 5, "actor/kl_loss") > 1e-4
        );

        let size =
            |path: std::path::PathBuf| fs::metadata(path.join("model.safetensors")).unwrap().len();
        let saved = size(entries(run.folder().checkpoints()).remove(0));
        assert!(saved * 3 < size("tests/fixtures/tiny-chat".into()));
    }
    let whole = Run::finished(&["max_steps=1"]);
    whole.command("export", &["--adapter", "unused"]).says(2, "the run has no adapter");
    let nothing = "actor_train.model_args.lora_target='.*nowhere'";
    Run::new(&[nothing]).launch(&[]).wait().says(2, "matches no projection");
}
