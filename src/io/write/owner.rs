//! Names for temporary things that tell which process made them, so that others can see when it has died.

use std::fs;

use crate::ParamId;
use crate::io::checksum;

/// What can be said of the process that made a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Running,
    Dead,
    /// It is on another machine or in another container, or the system does not show its processes.
    Unknown,
}

/// The same for all processes to which a process id means the same. Only Linux tells.
fn machine() -> Option<String> {
    let mut id = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    id.extend(fs::read_link("/proc/self/ns/pid").ok()?.as_os_str().as_encoded_bytes());
    Some(format!("{:016x}", checksum(&id)))
}

/// When a process started, which tells it from a later one with its id. `None` if it has ended.
fn start_time(process: u32) -> std::io::Result<Option<String>> {
    // That of the first thread, since qemu makes up the process's own file, with another start for each thread.
    let status = match fs::read(format!("/proc/{process}/task/{process}/stat")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        status => String::from_utf8_lossy(&status?).into_owned(),
    };
    // The third field is the state, and the 22nd the start. The second is a name that may hold anything.
    let mut fields = status.rsplit(')').next().unwrap_or_default().split_whitespace();
    let is_zombie = fields.next() == Some("Z");
    Ok(fields.nth(18).filter(|_| !is_zombie).map(String::from))
}

/// A name that no one has used before: `machine-process-start-random`.
pub(super) fn unique_name() -> String {
    let process = std::process::id();
    let (machine, start) = machine().zip(start_time(process).ok().flatten()).unwrap_or(("0".into(), "0".into()));
    format!("{machine}-{process}-{start}-{:016x}", ParamId::random().0)
}

/// The owner of `name`, if [`unique_name`] made that.
pub(super) fn owner_of(name: &str) -> Option<Owner> {
    let [its_machine, process, start, _] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    let process = process.parse().ok()?;
    if machine().is_none_or(|machine| machine != its_machine) {
        return Some(Owner::Unknown);
    }
    Some(match start_time(process) {
        Ok(Some(found)) if found == start => Owner::Running,
        Ok(_) => Owner::Dead,
        Err(_) => Owner::Unknown,
    })
}
