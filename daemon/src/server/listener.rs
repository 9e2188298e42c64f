//! Being the one daemon of a runtime directory, and its socket.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mio::net::UnixListener;
use ratezone::{Error, ErrorKind, Result};
use ratezone_zone::directory;
use rustix::fs::Mode;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const LOCK: &str = "ratezone.lock";

/// The right to serve a directory. The kernel takes it back when this process ends.
pub(super) struct Claim {
    socket: PathBuf,
    address: SocketAddrUnix,
    _lock: File,
}

impl Claim {
    pub(super) fn take(directory: &Path) -> Result<Self> {
        let (socket, path) = (directory.join(directory::SOCKET), directory.join(LOCK));
        let address = SocketAddrUnix::new(&socket).map_err(|_| {
            Error::argument(format!(
                "{} is too long for a Unix socket, whose path has at most 107 bytes; choose a shorter \
                 runtime directory",
                socket.display()
            ))
        })?;
        directory::create(directory)?;
        let failed = |error| Error::io(format_args!("cannot lock {}", path.display()), error);
        let lock =
            File::options().append(true).create(true).mode(0o600).open(&path).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { socket, address, _lock: lock }),
            Err(TryLockError::Error(error)) => Err(failed(error)),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::AlreadyRunning,
                format!(
                    "another ratezoned is already running in {}; stop it, or choose another --runtime-dir",
                    directory.display()
                ),
            )),
        }
    }

    /// Listens, in place of any socket that a killed daemon left.
    pub(super) fn listen(&self) -> Result<UnixListener> {
        let listen = || {
            let _ = std::fs::remove_file(&self.socket);
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
            // Linux creates the file with the socket's own mode, less the umask, so it is never
            // open to others. The second call gives back what the umask took.
            rustix::fs::fchmod(&socket, Mode::from_raw_mode(directory::FILE_MODE))?;
            net::bind(&socket, &self.address)?;
            net::listen(&socket, i32::MAX)?;
            std::fs::set_permissions(&self.socket, Permissions::from_mode(directory::FILE_MODE))?;
            Ok::<_, std::io::Error>(UnixListener::from(socket))
        };
        listen().map_err(|error| {
            Error::io(format_args!("cannot listen on {}", self.socket.display()), error)
        })
    }
}

impl Drop for Claim {
    /// The zone files stay: workers go on with them, and the next daemon takes them up.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}
