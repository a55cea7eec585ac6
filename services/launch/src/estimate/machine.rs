//! How much memory this process may use.

use std::{fs, path::Path};

/// The limit in bytes, and a phrase that says whose it is. Swap is too slow to train in, so it is
/// not counted.
pub fn memory() -> Option<(u64, &'static str)> {
    // SAFETY: `sysconf` takes no pointers.
    let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    let physical = ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?)?;
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(match cgroup_limit(&memberships, Path::new("/sys/fs/cgroup")) {
        Some(limit) if limit < physical => (limit, "this process's cgroup allows"),
        _ => (physical, "this machine has"),
    })
}

/// The lowest limit on a cgroup or on one above it, in version 1 or 2. A container may see its own
/// cgroup as the root, whatever path it is told.
fn cgroup_limit(memberships: &str, root: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join(controllers), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(mount.join(group).join(file)).ok();
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| read(group)?.trim().parse::<u64>().ok()).min()
    };
    memberships.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let root = tempfile::tempdir().unwrap();
        let limits = [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "700\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ];
        for (name, text) in limits {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_limit("0::/a/b\n", root.path()), Some(700));
        assert_eq!(cgroup_limit("5:cpu:/a\n4:memory:/docker/1\n0::/\n", root.path()), Some(500));
        assert_eq!(cgroup_limit("0::/other\n", root.path()), None);
    }
}
