use crate::terminal::{one_line, print_json};
use anyhow::Result;
use reroll_journal::Reader;
use reroll_protocol::{Event, Record, RunFolder, Step};
use serde_json::{Map, Value, json};
use std::io::{self, BufWriter, Write};
use std::{thread, time::Duration};

const POLL_PERIOD: Duration = Duration::from_millis(250);
/// Without `--json`, longer values are left out.
const VALUE_CHARS_MAX: usize = 160;

pub fn log(folder: &RunFolder, json: bool, step: Option<Step>, follow: bool) -> Result<()> {
    let mut reader = Reader::open(folder)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let mut ended = false;
    loop {
        let read = reader.read(|seq, record| {
            ended = match &record.event {
                Event::RunFinished { .. } | Event::Stopped {} => true,
                Event::ConfigChanged { changes, .. } => {
                    ended && !changes.keys().any(|key| reroll_config::sets_length(key))
                }
                Event::InputsMoved { .. } => ended,
                _ => false,
            };
            if step.is_some_and(|step| record.event.step() != Some(step)) {
                return anyhow::Ok(());
            }
            let fields = flatten(seq, &record)?;
            if json {
                print_json(&mut out, &fields)?
            } else {
                writeln!(out, "{}", brief(fields, &record)?)?
            }
            Ok(())
        });
        out.flush()?;
        read?;
        if !follow || ended {
            return Ok(());
        }
        while !reader.is_behind() {
            thread::sleep(POLL_PERIOD);
        }
    }
}

/// `seq`, `type`, `step`, `time_ms` and `work`, and then the event's own fields.
fn flatten(seq: u64, record: &Record) -> Result<Map<String, Value>> {
    let Value::Object(tagged) = serde_json::to_value(&record.event)? else {
        unreachable!("every event has fields")
    };
    let Some((kind, Value::Object(own))) = tagged.into_iter().next() else {
        unreachable!("every event has fields")
    };
    let common = [
        ("seq", json!(seq)),
        ("type", json!(kind)),
        ("step", json!(record.event.step())),
        ("time_ms", json!(record.time_ms)),
        ("work", json!(record.work)),
    ];
    let mut fields: Map<_, _> =
        common.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    for (name, value) in own {
        match value {
            Value::Object(round) if name == "round" => fields.extend(round),
            _ => drop(fields.insert(name, value)),
        }
    }
    Ok(fields)
}

fn brief(mut fields: Map<String, Value>, record: &Record) -> Result<String> {
    let mut take = |name| fields.shift_remove(name).unwrap_or_default();
    let (seq, kind, _, _) = (take("seq").to_string(), take("type"), take("time_ms"), take("work"));
    let time = jiff::Timestamp::from_millisecond(record.time_ms as i64)?;
    let mut line = format!("{seq:>5} {time:.0} {:<18}", kind.as_str().unwrap_or_default());
    if let Event::GroupScored { verdicts, .. } = &record.event {
        fields["verdicts"] = verdicts.iter().map(|verdict| json!(verdict.score)).collect();
    }
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let text = value.to_string();
        if text.len() <= VALUE_CHARS_MAX || value.is_string() || name == "changes" {
            line += &format!(" {name}={text}");
        }
    }
    Ok(one_line(&line))
}
