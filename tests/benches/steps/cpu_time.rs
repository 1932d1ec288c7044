//! CPU time from Linux's `/proc`. On other systems, every function returns `None`.

use std::fs;
use std::time::Duration;

use staterail_tests::store::TestStore;

/// The unit of the times in `/proc/PID/stat`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

struct ProcessStat {
    name: String,
    parent_pid: u32,
    /// User and system time of all threads.
    cpu_time: Duration,
    /// The same for the children that have exited.
    child_cpu_time: Duration,
}

fn read_stat(pid: u32) -> Option<ProcessStat> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, fields) = text.split_once('(')?.1.rsplit_once(") ")?;
    // Takes the field numbers of proc_pid_stat(5), in which the name is field 2.
    let parse_field = |number: usize| fields.split(' ').nth(number - 3)?.parse::<u32>().ok();
    Some(ProcessStat {
        name: name.into(),
        parent_pid: parse_field(4)?,
        cpu_time: CLOCK_TICK * (parse_field(14)? + parse_field(15)?),
        child_cpu_time: CLOCK_TICK * (parse_field(16)? + parse_field(17)?),
    })
}

pub fn read_process_time(pid: u32) -> Option<Duration> {
    Some(read_stat(pid)?.cpu_time)
}

/// Returns the PID of the server's main process, if that runs on this machine.
pub fn find_server_pid(store: &TestStore) -> Option<u32> {
    let sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'";
    let checkpointer = read_stat(store.psql(sql).parse().ok()?)?;
    (checkpointer.name == "postgres").then_some(checkpointer.parent_pid)
}

/// Returns the time of a process and all its children, running or exited.
pub fn read_process_tree_time(pid: u32) -> Option<Duration> {
    let parent = read_stat(pid)?;
    let children = (fs::read_dir("/proc").ok()?)
        .filter_map(|entry| read_stat(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|stat| stat.parent_pid == pid);
    let running_time: Duration = children.map(|child| child.cpu_time).sum();
    Some(parent.cpu_time + parent.child_cpu_time + running_time)
}
