//! What a process and its descendants use together, read from the caller's `/proc`.
//!
//! Control groups would do this, but neither an ordinary user nor a container can count on one.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

/// Linux reports times in hundredths of a second, whatever its own tick.
const TICK: Duration = Duration::from_millis(10);

pub struct ProcessTree {
    members: HashSet<u32>,
    /// Processes known to be outside the tree, so that a scan need not read them again.
    unrelated: HashSet<u32>,
}

pub struct Usage(Vec<Process>);

struct Process {
    id: u32,
    parent: u32,
    /// Its CPU time, including that of the children that it has waited for.
    ticks: u64,
    threads: u64,
    resident_bytes: u64,
}

pub fn process_ids() -> HashSet<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

impl ProcessTree {
    /// `unrelated` are the processes that ran before `head`, the tree's root, started.
    pub fn new(head: u32, mut unrelated: HashSet<u32>) -> Self {
        unrelated.remove(&head);
        Self { members: HashSet::from([head]), unrelated }
    }

    pub fn usage(&mut self) -> Usage {
        let alive = process_ids();
        self.members.retain(|id| alive.contains(id));
        self.unrelated.retain(|id| alive.contains(id));
        let mut ids = Vec::from_iter(alive.difference(&self.unrelated).copied());
        // Parents first, as a rule. A process whose parent is not known yet waits for a later scan.
        ids.sort_unstable();
        let mut processes = Vec::new();
        for process in ids.into_iter().filter_map(Process::read) {
            if self.members.contains(&process.id) || self.members.contains(&process.parent) {
                self.members.insert(process.id);
                processes.push(process);
            } else if process.parent == 0 || self.unrelated.contains(&process.parent) {
                self.unrelated.insert(process.id);
            }
        }
        Usage(processes)
    }
}

impl Usage {
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|process| process.id)
    }

    pub fn cpu_time(&self) -> Duration {
        let ticks: u64 = self.0.iter().map(|process| process.ticks).sum();
        TICK * u32::try_from(ticks).unwrap_or(u32::MAX)
    }

    pub fn threads(&self) -> u64 {
        self.0.iter().map(|process| process.threads).sum()
    }

    /// The quick sum counts a page once for each process that shares it, so the slow one decides.
    pub fn memory_exceeds(&self, bytes: u64) -> bool {
        let share = |process: &Process| process.own_share().unwrap_or(process.resident_bytes);
        self.0.iter().map(|process| process.resident_bytes).sum::<u64>() > bytes
            && self.0.iter().map(share).sum::<u64>() > bytes
    }
}

impl Process {
    fn read(id: u32) -> Option<Self> {
        let mut process = Self::parse(id, &fs::read(format!("/proc/{id}/stat")).ok()?)?;
        // Once the first thread has ended, only the others show the memory.
        if process.resident_bytes == 0 && process.threads > 1 {
            let threads = fs::read_dir(format!("/proc/{id}/task")).ok()?.flatten();
            let stats = threads.filter_map(|thread| fs::read(thread.path().join("stat")).ok());
            let sizes = stats.filter_map(|stat| Some(Self::parse(id, &stat)?.resident_bytes));
            process.resident_bytes = sizes.max()?;
        }
        Some(process)
    }

    fn parse(id: u32, stat: &[u8]) -> Option<Self> {
        // The second field is a name that the process chooses, of any bytes.
        let stat = String::from_utf8_lossy(stat);
        let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        // SAFETY: `sysconf` has no preconditions.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        Some(Self {
            id,
            parent: field(4)? as u32,
            ticks: (14..=17).map(field).sum::<Option<_>>()?,
            threads: field(20)?,
            resident_bytes: field(24)? * page_bytes,
        })
    }

    fn own_share(&self) -> Option<u64> {
        let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.id)).ok()?;
        let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    }
}
