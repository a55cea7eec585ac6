//! What `reroll config` prints.

use std::fs;

#[test]
fn every_recipe_is_read_back_from_its_printed_form() {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    let odd = [r"exp_name='a: \${b} # é'".to_owned()];
    let paths = ["configs", "tests/fixtures", "examples/agent"]
        .map(|it| fs::read_dir(format!("../../{it}")).unwrap());
    let paths = paths.into_iter().flatten().map(|entry| entry.unwrap().path());
    let configs = Vec::from_iter(paths.filter_map(|path| reroll_config::load(path, &odd).ok()));
    assert!(configs.len() > 15);
    for loaded in configs {
        let text = loaded.config.to_yaml();
        fs::write(&file, &text).unwrap();
        let read =
            reroll_config::load(&file, &[]).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(read.config.diff(&loaded.config), Default::default(), "{text}");
    }
}
