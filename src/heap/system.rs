//! Memory and fences from the operating system.
//!
//! | call | does | is safe if |
//! |---|---|---|
//! | `reserve` | finds addresses, aligned to the system's pages | |
//! | `reserve_region` | the same for a region, which is aligned to its length and kept for good | |
//! | `commit` | makes a range usable, and keeps what it holds | it lies in one reservation |
//! | `release` | takes the memory behind whole pages, until the next `commit` | nobody uses them |
//! | `unreserve` | undoes one `reserve` | nobody uses any of it |

pub(crate) use fences::*;
pub(super) use platform::*;

/// `fence_all_threads` has each running thread of the process pass a full fence, and returns
/// whether it could. The other threads passed one when they were switched out.
#[cfg(all(target_os = "linux", not(miri)))]
mod fences {
    use libc::{c_int, c_long};

    const QUERY: c_int = 0;
    const PRIVATE_EXPEDITED: c_int = 1 << 3;
    const REGISTER_PRIVATE_EXPEDITED: c_int = 1 << 4;

    fn membarrier(command: c_int) -> c_long {
        // SAFETY: the call touches no memory.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
    }

    pub(crate) fn can_fence_all_threads() -> bool {
        membarrier(QUERY).max(0) & c_long::from(PRIVATE_EXPEDITED) != 0
    }

    pub(crate) fn fence_all_threads() -> bool {
        // Registering takes milliseconds, so a process does it only once it has to.
        let fence = || membarrier(PRIVATE_EXPEDITED) == 0;
        fence() || (membarrier(REGISTER_PRIVATE_EXPEDITED) == 0 && fence())
    }
}

#[cfg(all(windows, not(miri)))]
mod fences {
    pub(crate) fn can_fence_all_threads() -> bool {
        true
    }

    pub(crate) fn fence_all_threads() -> bool {
        // SAFETY: the call touches no memory.
        unsafe { windows_sys::Win32::System::Threading::FlushProcessWriteBuffers() };
        true
    }
}

#[cfg(any(not(any(target_os = "linux", windows)), miri))]
mod fences {
    pub(crate) fn can_fence_all_threads() -> bool {
        false
    }

    pub(crate) fn fence_all_threads() -> bool {
        false
    }
}

#[cfg(all(unix, not(any(target_family = "wasm", asan, miri))))]
mod platform {
    use std::ptr::{self, NonNull};

    use libc::{MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, c_int, c_void};

    pub(crate) const REGION_SIZE: usize = 32 << 20;

    pub(crate) fn page_size() -> usize {
        // SAFETY: it only reads a setting.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    unsafe fn map(start: *mut c_void, len: usize, flags: c_int) -> Option<NonNull<u8>> {
        let flags = flags | MAP_PRIVATE | MAP_ANON;
        // SAFETY: the caller answers for whatever a fixed mapping replaces.
        let start = unsafe { libc::mmap(start, len, PROT_READ | PROT_WRITE, flags, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != MAP_FAILED)
    }

    pub(crate) fn reserve(len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the system chooses addresses that are not in use.
        let start = unsafe { map(ptr::null_mut(), len, 0) }?;
        // The kernel would fill released holes again to make huge pages of them.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        // SAFETY: this advice changes no contents.
        unsafe {
            libc::madvise(start.as_ptr().cast(), len, libc::MADV_NOHUGEPAGE);
        }
        Some(start)
    }

    pub(crate) fn reserve_region() -> Option<NonNull<u8>> {
        let start = reserve(2 * REGION_SIZE)?;
        let before = start.addr().get().wrapping_neg() % REGION_SIZE;
        // SAFETY: the mapping is new, and these are its whole pages on both sides of the region.
        unsafe {
            let region = start.add(before);
            if before > 0 {
                unreserve(start, before);
            }
            unreserve(region.add(REGION_SIZE), REGION_SIZE - before);
            Some(region)
        }
    }

    pub(crate) unsafe fn commit(_: NonNull<u8>, _: usize) -> bool {
        true
    }

    pub(crate) unsafe fn release(start: NonNull<u8>, len: usize) {
        let start = start.as_ptr().cast();
        // SAFETY: nobody needs the contents. Only Linux takes this advice at once.
        unsafe {
            if cfg!(any(target_os = "linux", target_os = "android")) {
                libc::madvise(start, len, libc::MADV_DONTNEED);
            } else {
                map(start, len, libc::MAP_FIXED);
            }
        }
    }

    pub(crate) unsafe fn unreserve(start: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(start.as_ptr().cast(), len) };
    }
}

#[cfg(all(windows, not(any(asan, miri))))]
mod platform {
    use std::ptr::{self, NonNull};

    use windows_sys::Win32::System::Memory::{
        MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc,
        VirtualFree,
    };

    pub(crate) const REGION_SIZE: usize = 32 << 20;

    pub(crate) fn page_size() -> usize {
        4096
    }

    pub(crate) fn reserve(len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the system chooses addresses that are not in use.
        NonNull::new(unsafe { VirtualAlloc(ptr::null(), len, MEM_RESERVE, PAGE_READWRITE) }.cast())
    }

    pub(crate) fn reserve_region() -> Option<NonNull<u8>> {
        // A reservation cannot be shortened, but its ends cost only addresses.
        let start = reserve(2 * REGION_SIZE)?;
        // SAFETY: less than half of it is skipped.
        Some(unsafe { start.add(start.addr().get().wrapping_neg() % REGION_SIZE) })
    }

    pub(crate) unsafe fn commit(start: NonNull<u8>, len: usize) -> bool {
        // SAFETY: pages that are committed already keep their contents.
        !unsafe { VirtualAlloc(start.as_ptr().cast(), len, MEM_COMMIT, PAGE_READWRITE) }.is_null()
    }

    pub(crate) unsafe fn release(start: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { VirtualFree(start.as_ptr().cast(), len, MEM_DECOMMIT) };
    }

    pub(crate) unsafe fn unreserve(start: NonNull<u8>, _: usize) {
        // SAFETY: the caller's promise.
        unsafe { VirtualFree(start.as_ptr().cast(), 0, MEM_RELEASE) };
    }
}

/// WebAssembly's memory never shrinks, and the checkers follow pointers only in allocated memory.
#[cfg(any(not(any(unix, windows)), target_family = "wasm", asan, miri))]
mod platform {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::ptr::NonNull;

    pub(crate) const REGION_SIZE: usize = 2 << 20;

    pub(crate) fn page_size() -> usize {
        4096
    }

    pub(crate) fn reserve(len: usize) -> Option<NonNull<u8>> {
        let layout = Layout::from_size_align(len, page_size()).ok()?;
        // SAFETY: nothing shorter than half a region is reserved.
        NonNull::new(unsafe { System.alloc(layout) })
    }

    pub(crate) fn reserve_region() -> Option<NonNull<u8>> {
        let layout = Layout::from_size_align(REGION_SIZE, REGION_SIZE).ok()?;
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { System.alloc(layout) })
    }

    pub(crate) unsafe fn commit(_: NonNull<u8>, _: usize) -> bool {
        true
    }

    pub(crate) unsafe fn release(_: NonNull<u8>, _: usize) {}

    pub(crate) unsafe fn unreserve(start: NonNull<u8>, len: usize) {
        // SAFETY: `reserve` allocated it with this layout.
        unsafe {
            System.dealloc(
                start.as_ptr(),
                Layout::from_size_align_unchecked(len, page_size()),
            )
        }
    }
}
