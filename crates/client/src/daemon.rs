//! Commands for the daemon itself.

use std::path::Path;

use ratezone_core::Result;
use ratezone_core::wire::FrameType;
use ratezone_zone::directory;

use crate::socket;

/// Has the daemon of `directory` read its configuration again, and gives what it noted in doing so.
/// On an error the old configuration stays. Only an administrator may.
pub fn reload(directory: Option<&Path>) -> Result<Vec<String>> {
    socket::notes(&directory::locate(directory)?, FrameType::Reload)
}

/// What is wrong with the daemon of `directory`: nothing, if it is healthy.
pub fn problems(directory: Option<&Path>) -> Result<Vec<String>> {
    socket::notes(&directory::locate(directory)?, FrameType::Health)
}
