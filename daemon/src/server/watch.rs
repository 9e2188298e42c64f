//! `--watch-config`: a reload whenever the configuration file changes.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crossbeam_channel::Sender;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::log;
use super::steward::Order;

/// Watches the file's directory, since editors and Kubernetes replace a file, or a link on the way
/// to it, and do not write into it. A file that is written in place counts once it is closed.
pub(super) fn start(path: &Path, orders: Sender<Order>) -> io::Result<()> {
    let (path, watcher) = (std::path::absolute(path)?, inotify::init(CreateFlags::CLOEXEC)?);
    for file in [&path, &path.canonicalize()?] {
        inotify::add_watch(
            &watcher,
            file.with_file_name("."),
            WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE,
        )?;
    }
    let version = move || {
        path.metadata().ok().map(|it| (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
    };
    let mut known = version();
    let watch = move || {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(watcher, &mut buffer);
        loop {
            if let Err(error) = rustix::io::retry_on_intr(|| events.next().map(drop)) {
                return log::error(format_args!(
                    "cannot watch the configuration any longer: {error}"
                ));
            }
            if let Some(found) = version().filter(|&found| Some(found) != known) {
                known = Some(found);
                let _ = orders.send(Order::Reload(Box::new(drop)));
            }
        }
    };
    std::thread::Builder::new().name("watch".into()).spawn(watch).map(drop)
}
