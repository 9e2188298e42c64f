//! The runtime directory, which holds the socket, the control file and the zone files.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ratezone_core::{Error, ErrorKind, Result};

/// The daemon's socket.
pub const SOCKET: &str = "ratezone.sock";

pub(crate) const CONTROL: &str = "ratezone.control";

/// The runtime directory of a system-wide daemon.
pub const SYSTEM_DIRECTORY: &str = "/run/ratezone";

/// Who may open a file beside its owner. The directory's own mode decides who reaches it at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// The file's group, in place of the process's own.
    pub group: Option<u32>,
    /// Whether the group is kept out too.
    pub is_private: bool,
}

impl Access {
    /// The permissions of a file.
    pub fn permissions(&self) -> Permissions {
        Permissions::from_mode(if self.is_private { 0o600 } else { 0o660 })
    }

    /// The group comes first, so that the file is never open to another.
    pub(crate) fn apply(&self, file: &File) -> io::Result<()> {
        self.group.map_or(Ok(()), |group| std::os::unix::fs::fchown(file, None, Some(group)))?;
        file.set_permissions(self.permissions())
    }
}

/// Finds the runtime directory: `argument`, else `RATEZONE_DIR`, else `/run/ratezone` if it
/// exists, else `/dev/shm/ratezone-UID`.
///
/// The last does not depend on the environment, so that a shell, cron and a service agree on it.
pub fn locate(argument: Option<&Path>) -> Result<PathBuf> {
    let from_environment = std::env::var_os("RATEZONE_DIR").filter(|value| !value.is_empty());
    if let Some(path) = argument.map(Path::to_owned).or(from_environment.map(PathBuf::from)) {
        // A worker may change its working directory later.
        return std::path::absolute(&path)
            .map_err(|error| Error::io(format_args!("{path:?}"), error));
    }
    if Path::new(SYSTEM_DIRECTORY)
        .try_exists()
        .map_err(|error| Error::io(SYSTEM_DIRECTORY, error))?
    {
        return Ok(SYSTEM_DIRECTORY.into());
    }
    let path = per_user();
    check_ownership(&path)?;
    Ok(path)
}

/// The runtime directory that is private to this user.
pub fn per_user() -> PathBuf {
    format!("/dev/shm/ratezone-{}", rustix::process::geteuid().as_raw()).into()
}

/// Anyone may create a name in `/dev/shm`, so the per-user directory is trusted only if it is ours.
fn check_ownership(path: &Path) -> Result<()> {
    let is_ours = |found: std::fs::Metadata| {
        found.is_dir()
            && found.uid() == rustix::process::geteuid().as_raw()
            && found.mode() & 0o002 == 0
    };
    if path == per_user() && path.symlink_metadata().is_ok_and(|found| !is_ours(found)) {
        let message = format!(
            "{} is not a directory private to this user; remove it, or set RATEZONE_DIR",
            path.display()
        );
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    Ok(())
}

/// Creates the directory, private to this user, unless it exists.
pub fn create(path: &Path) -> Result<()> {
    // Parents get the usual mode, or a group that is let into the directory could not reach it.
    let created = path
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(path));
    created.map_err(|error| {
        let error = Error::io(format_args!("cannot create {}", path.display()), error);
        Error::new(error.kind(), format!("{error}; name a directory that this user may write in"))
    })?;
    check_ownership(path)
}

/// The error of failing to reach `file` in `directory`, with the remedy.
pub fn unreachable(directory: &Path, file: &str, error: io::Error) -> Error {
    let place = directory.display();
    match error.kind() {
        io::ErrorKind::NotFound
        | io::ErrorKind::ConnectionRefused
        | io::ErrorKind::ConnectionReset => Error::new(
            ErrorKind::NoDaemon,
            format!(
                "no daemon is running in {place}; start ratezoned, or set RATEZONE_DIR to its runtime directory"
            ),
        ),
        io::ErrorKind::PermissionDenied => Error::new(
            ErrorKind::PermissionDenied,
            format!(
                "permission denied for {place}/{file}; run as its owner, or join its group (a daemon with --socket-only opens only its socket to that)"
            ),
        ),
        _ => Error::io(format_args!("{place}/{file}"), error),
    }
}

pub(crate) fn open_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path)
}

/// Creates an empty file in place of any that is there. Processes that map the old one keep it.
pub(crate) fn create_file(path: &Path, access: Access) -> io::Result<File> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    access.apply(&file).map(|()| file)
}
