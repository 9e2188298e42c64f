//! Who is at the other end of a connection, as the kernel recorded it when they connected.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::socket::{getsockopt, sockopt};
use ratezone::{Error, Result};

/// The id of a group given by name or number.
pub(super) fn group_id(name: &str) -> Result<u32> {
    let found = nix::unistd::Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
    found
        .or(name.parse().ok())
        .ok_or_else(|| Error::argument(format!("there is no group {name:?}")))
}

/// Whether the peer is root, the daemon's user, or in `admin_group`.
pub(super) fn is_administrator(socket: &impl AsFd, admin_group: Option<u32>) -> bool {
    // Not rustix's call, which cannot hold the PID 0 of a peer in another PID namespace.
    let Ok(peer) = getsockopt(socket, sockopt::PeerCredentials) else { return false };
    let is_member =
        |group| peer.gid() == group || other_groups(socket).is_ok_and(|all| all.contains(&group));
    [0, rustix::process::geteuid().as_raw()].contains(&peer.uid())
        || admin_group.is_some_and(is_member)
}

/// The peer's supplementary groups. Neither rustix nor nix wraps this option.
#[allow(unsafe_code)]
fn other_groups(socket: &impl AsFd) -> io::Result<Vec<u32>> {
    /// The kernel's `NGROUPS_MAX`.
    const MOST: usize = 65_536;
    let mut groups = vec![0u32; MOST];
    let (descriptor, mut bytes) =
        (socket.as_fd().as_raw_fd(), size_of_val(&groups[..]) as libc::socklen_t);
    // SAFETY: the kernel writes at most `bytes` bytes to the buffer, which has that many.
    let status = unsafe {
        libc::getsockopt(
            descriptor,
            libc::SOL_SOCKET,
            libc::SO_PEERGROUPS,
            groups.as_mut_ptr().cast(),
            &raw mut bytes,
        )
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    groups.truncate(bytes as usize / size_of::<u32>());
    Ok(groups)
}
