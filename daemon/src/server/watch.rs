//! `--watch-config`: a reload whenever the configuration file changes.
//!
//! It watches the file's directory, since editors and Kubernetes replace a file, or a link on the
//! way to it, and do not write into it. A file that is written in place counts once it is closed.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::log;

pub(super) struct Watcher {
    path: PathBuf,
    inotify: OwnedFd,
    /// The inode that the path led to when it was last read.
    inode: (u64, u64),
}

impl Watcher {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let (path, inotify) = (std::path::absolute(path)?, inotify::init(CreateFlags::CLOEXEC)?);
        let mut watcher = Self { path, inotify, inode: (0, 0) };
        watcher.follow().map(|_| watcher)
    }

    /// Watches where the path leads now. Gives the file's name there, and whether it is another file.
    fn follow(&mut self) -> io::Result<(PathBuf, bool)> {
        let target = self.path.canonicalize()?;
        for file in [&self.path, &target] {
            inotify::add_watch(
                &self.inotify,
                file.with_file_name("."),
                WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE,
            )?;
        }
        let inode = target.metadata().map(|found| (found.dev(), found.ino()))?;
        Ok((target, std::mem::replace(&mut self.inode, inode) != inode))
    }

    pub(super) fn start(mut self, reload: impl Fn() + Send + 'static) -> io::Result<()> {
        let inotify = self.inotify.try_clone()?;
        let watch = move || {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(inotify, &mut buffer);
            loop {
                match events.next() {
                    Ok(event) if self.has_changed(&event) => reload(),
                    Ok(_) | Err(rustix::io::Errno::INTR) => {}
                    Err(error) => {
                        return log::error(format_args!(
                            "cannot watch the configuration any longer: {error}"
                        ));
                    }
                }
            }
        };
        std::thread::Builder::new().name("watch".into()).spawn(watch).map(drop)
    }

    fn has_changed(&mut self, event: &inotify::Event<'_>) -> bool {
        let Ok((target, is_another)) = self.follow() else { return false };
        let is_named = event.file_name().map(|name| name.to_bytes())
            == target.file_name().map(|name| name.as_bytes());
        is_named || (is_another && !event.events().contains(ReadFlags::CLOSE_WRITE))
    }
}
