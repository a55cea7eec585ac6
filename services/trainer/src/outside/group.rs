//! The processes of one torchrun launch, on all its nodes, and a connection to each.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{path::Path, thread};

use reroll_config::ModelRole;
use reroll_engines::{Nodes, Scratch, Supervisor, devices_of};
use reroll_protocol::{Assignment, Failure};

use super::wire::{self, Order, Report};

macro_rules! package {
    ($($file:literal),*) => {
        [$((concat!("reroll_engine/", $file), include_str!(concat!("reroll_engine/", $file)))),*]
    };
}

const PACKAGE: [(&str, &str); 12] = package!(
    "__init__.py",
    "serve.py",
    "engine.py",
    "forward.py",
    "fsdp.py",
    "heads.py",
    "hub_model.py",
    "mcore.py",
    "parking.py",
    "whole.py",
    "wire.py",
    "zero.py"
);
/// Limits the first message, since anyone may connect and the token is not yet checked.
const HELLO_BYTES_MAX: u64 = 256;
const HELLO_LIMIT: Duration = Duration::from_secs(10);
const LAST_REPORT_LIMIT: Duration = Duration::from_millis(100);
const REASONS_SHOWN: usize = 3;

pub struct Group {
    /// The role's key.
    name: String,
    /// A connection to each rank. Empty once the group has failed.
    streams: Vec<TcpStream>,
    nodes: Vec<Supervisor>,
    _package: Scratch,
}

impl Group {
    pub fn launch(
        assignment: &Assignment,
        role: ModelRole,
        python: &Path,
    ) -> Result<Self, Failure> {
        let (config, run) = (assignment.config(), &assignment.folder);
        let (name, package) = (config.role_key(role), Scratch::new(run)?);
        PACKAGE.iter().try_for_each(|(path, text)| package.write(path, text))?;
        package.write("rank.py", "from reroll_engine.wire import main\nmain()\n")?;
        let home = Nodes(config).home();
        let unreachable =
            |error| Failure::invalid(format!("cannot listen for ranks on {home}: {error}"));
        let listener = TcpListener::bind((home, 0)).map_err(unreachable)?;
        let token = format!("{:032x}", rand::random::<u128>());
        let variables = [
            ("REROLL_TRAINER", listener.local_addr().map_err(unreachable)?.to_string()),
            ("REROLL_TRAINER_TOKEN", token.clone()),
        ];

        let places =
            Nodes(config).holding(devices_of(config, role, &assignment.inputs().engines))?;
        let (mut nodes, mut ranks) = (Vec::<Supervisor>::new(), 0);
        for (index, place) in places.iter().enumerate() {
            let log = if index == 0 { name.clone() } else { format!("{name}-{index}") };
            let envs = config.variables(|role| role == name);
            let mut node = Supervisor::reach(place, python, (run, &log), &envs)?;
            let (first, count) = (nodes.first().unwrap_or(&node).address, place.gpus.len().max(1));
            node.start(&torchrun((index, places.len()), count, first, package.path()), &variables)?;
            nodes.push(node);
            ranks += count;
        }
        let mut group = Self { name, streams: Vec::new(), nodes, _package: package };
        let limit = Duration::from_secs(config.rpc_timeout);
        group.streams = group.admit((&listener, &token), ranks, limit).map_err(|error| {
            let ended = group.nodes.iter_mut().position(Supervisor::has_ended).unwrap_or(0);
            let (name, log) = (&group.name, group.nodes[ended].last_words());
            Failure::transient(format!("the ranks of {name} did not start: {error}; {log}"))
        })?;
        Ok(group)
    }

    fn admit(
        &mut self,
        (listener, expected): (&TcpListener, &str),
        ranks: usize,
        limit: Duration,
    ) -> io::Result<Vec<TcpStream>> {
        let (mut streams, started) = (Vec::from_iter((0..ranks).map(|_| None)), Instant::now());
        listener.set_nonblocking(true)?;
        while streams.iter().any(Option::is_none) {
            let Ok((stream, _)) = listener.accept() else {
                if self.nodes.iter_mut().any(Supervisor::has_ended) || started.elapsed() > limit {
                    return Err(io::Error::other("not all of them connected"));
                }
                thread::sleep(Duration::from_millis(20));
                continue;
            };
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(HELLO_LIMIT))?;
            if let Ok(Report::Hello { rank, token }) = wire::receive(&stream, HELLO_BYTES_MAX)
                && token == expected
                && let Some(slot) = streams.get_mut(rank)
            {
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(limit))?;
                stream.set_write_timeout(Some(limit))?;
                *slot = Some(stream);
            }
        }
        Ok(streams.into_iter().flatten().collect())
    }

    pub fn ranks(&self) -> usize {
        self.streams.len()
    }

    pub fn is_lost(&mut self) -> bool {
        self.streams.is_empty() || self.nodes.iter_mut().any(Supervisor::has_ended)
    }

    pub fn send(&mut self, rank: usize, order: &Order) -> Result<(), Failure> {
        let sent = self.stream(rank).and_then(|stream| wire::send(stream, order));
        sent.map_err(|error| self.lose(rank, Err(error)))
    }

    /// The rank's next report, if it is one that `expected` accepts.
    pub fn receive<T>(
        &mut self,
        rank: usize,
        expected: impl Fn(Report) -> Option<T>,
    ) -> Result<T, Failure> {
        match self.stream(rank).and_then(|stream| wire::receive(stream, u64::MAX)) {
            failed @ (Ok(Report::Failed { .. }) | Err(_)) => Err(self.lose(rank, failed)),
            Ok(report) => expected(report)
                .ok_or_else(|| self.lose(rank, Err(io::Error::other("its answer does not fit")))),
        }
    }

    fn stream(&self, rank: usize) -> io::Result<&TcpStream> {
        self.streams.get(rank).ok_or(ErrorKind::NotConnected.into())
    }

    /// Ends all ranks, since the rest would wait for the missing one for ever.
    pub fn end(&mut self) {
        self.streams.clear();
        self.nodes.iter_mut().for_each(Supervisor::dismiss);
        self.nodes.clear();
    }

    /// Ends the group after a failure. The first rank to fail may not be the cause, so the message
    /// has the other ranks' errors too.
    fn lose(&mut self, first: usize, seen: io::Result<Report>) -> Failure {
        let others = self.streams.iter().enumerate().filter(|&(rank, _)| rank != first);
        let heard = Instant::now();
        let others = others.filter_map(|(rank, stream)| {
            let left =
                LAST_REPORT_LIMIT.saturating_sub(heard.elapsed()).max(Duration::from_millis(1));
            stream.set_read_timeout(Some(left)).ok()?;
            Some((rank, Ok(wire::receive(stream, u64::MAX).ok()?)))
        });
        let (mut reasons, mut is_final) = (Vec::new(), false);
        for (rank, report) in [(first, seen)].into_iter().chain(others) {
            let reason = match report {
                Ok(Report::Failed { message, is_invalid }) => {
                    is_final |= is_invalid;
                    message
                }
                Ok(_) => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    "silent for rpc_timeout".into()
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => "it has died".into(),
                Err(error) => error.to_string(),
            };
            if reasons.iter().all(|(_, known)| *known != reason) {
                reasons.push((rank, reason));
            }
        }
        self.end();
        let name = &self.name;
        let shown =
            reasons.iter().take(REASONS_SHOWN).map(|(rank, why)| format!("rank {rank}: {why}"));
        let message = format!(
            "{name}, {} (see engines/{name}.log in the run)",
            Vec::from_iter(shown).join("; ")
        );
        if is_final { Failure::invalid(message) } else { Failure::transient(message) }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
    }
}

fn torchrun(
    (node, nodes): (usize, usize),
    ranks: usize,
    first: SocketAddr,
    package: &Path,
) -> Vec<String> {
    vec![
        "-m".to_owned(),
        "torch.distributed.run".to_owned(),
        format!("--nnodes={nodes}"),
        format!("--node-rank={node}"),
        format!("--nproc-per-node={ranks}"),
        format!("--master-addr={}", first.ip()),
        format!("--master-port={}", first.port()),
        // The trainer restarts the group, since only it can rebuild the state.
        "--max-restarts=0".to_owned(),
        package.join("rank.py").display().to_string(),
    ]
}
