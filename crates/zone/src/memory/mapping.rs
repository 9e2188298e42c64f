//! Mapping a file, and the pages behind it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use memmap2::{MmapMut, MmapOptions, MmapRaw};

/// A huge page, where the small ones have 4 KiB.
const HUGE_PAGE: usize = 2 << 20;
/// From Linux 6.1 on. `libc` has it for glibc alone.
const MADV_COLLAPSE: libc::c_int = 25;

/// `length` bytes, from `start` in `whole`.
pub(crate) struct Mapping {
    pub(super) whole: Arc<MmapRaw>,
    start: usize,
    pub(super) length: usize,
}

impl Mapping {
    /// Maps `length` bytes of `file` from `offset`. Touching a page past a file's end is a SIGBUS,
    /// so a short file is refused.
    pub(crate) fn of(file: &File, offset: u64, length: usize) -> io::Result<Self> {
        if offset
            .checked_add(length as u64)
            .is_none_or(|end| file.metadata().is_ok_and(|m| end > m.len()))
        {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is too short"));
        }
        // A huge page is of use only at an address that is aligned to it. So this takes more
        // addresses than it needs, and maps the file again at the right one among them.
        let spare = if offset == 0 && length >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let whole = MmapOptions::new().offset(offset).len(length + spare).map_raw(file)?;
        let start = if spare == 0 { 0 } else { whole.as_ptr().addr().wrapping_neg() % HUGE_PAGE };
        let mapping = Self { whole: Arc::new(whole), start, length };
        if start != 0 {
            let (at, access) = (mapping.at(0).cast(), libc::PROT_READ | libc::PROT_WRITE);
            let flags = libc::MAP_SHARED | libc::MAP_FIXED;
            // SAFETY: it replaces a part of `whole`, which nothing refers to yet, and which unmaps
            // all its addresses when it is dropped.
            if unsafe { libc::mmap(at, length, access, flags, file.as_raw_fd(), 0) } != at {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(mapping)
    }

    /// Zeroed bytes of no file.
    pub(crate) fn anonymous(length: usize) -> io::Result<Self> {
        Ok(Self { whole: Arc::new(MmapMut::map_anon(length)?.into()), start: 0, length })
    }

    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        self.whole.as_mut_ptr().wrapping_add(self.start + offset)
    }
}

/// Takes the blocks for a range of `file` now: a full file system is then an error here, and not
/// a SIGBUS in some worker later.
pub(crate) fn reserve(file: &File, offset: u64, length: u64) -> io::Result<()> {
    loop {
        // SAFETY: the descriptor is open, and no memory is passed.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as _, length as _) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Moves the first `length` bytes of `file`, which are reserved, to huge pages for as long as the
/// kernel has any. They take no more memory, and spare each worker its page faults and most of its
/// misses in the TLB.
pub(crate) fn use_huge_pages(file: &File, length: usize) -> io::Result<()> {
    let mapping = Mapping::of(file, 0, length)?;
    for page in 0..length / HUGE_PAGE {
        // SAFETY: the range is mapped, and its bytes stay the same.
        if unsafe { libc::madvise(mapping.at(page * HUGE_PAGE).cast(), HUGE_PAGE, MADV_COLLAPSE) }
            != 0
        {
            break;
        }
    }
    Ok(())
}
