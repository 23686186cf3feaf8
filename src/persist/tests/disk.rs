//! A disk that knows which of its data, and which of its names, have been synced. It can run out
//! of room, and it loses the pages of a failed sync as Linux does.

use std::collections::BTreeMap;
use std::io::{self, Cursor, ErrorKind, Read};
use std::ops::Range;
use std::path::PathBuf;

use crate::persist::header::Header;
use crate::persist::store::disk::{Disk, DiskFile};
use crate::sync::{Arc, Mutex};

const HEADER: usize = Header::LEN as usize;
/// Each file takes a whole number of these, and at least one.
const BLOCK: usize = 4096;

/// The transactions are numbered from 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Promise {
    /// These survive a loss of power.
    pub(super) durable: i64,
    /// These survive the death of the process.
    pub(super) acknowledged: i64,
    pub(super) begun: i64,
}

/// The disk at one moment, and what had been promised by then.
#[derive(Clone, Default)]
pub(super) struct Image {
    pub(super) promise: Promise,
    inodes: Vec<Inode>,
    names: Names,
    synced_names: Names,
    unsynced_changes: Vec<NameChange>,
}

type Names = BTreeMap<String, usize>;

#[derive(Clone, Default)]
struct Inode {
    written: Arc<Vec<u8>>,
    synced: Arc<Vec<u8>>,
    /// A failed sync was to write these bytes. They still read back, even in another process, but
    /// no later sync writes them.
    lost: Vec<Range<usize>>,
}

/// A creation, a removal or a renaming. Any of them may reach the disk without the others.
#[derive(Clone)]
struct NameChange {
    from: Option<String>,
    to: Option<(String, usize)>,
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        self.from.as_ref().map(|name| names.remove(name));
        names.extend(self.to.clone());
    }

    fn is_in(&self, folder: &str) -> bool {
        let name = self.from.as_ref().or(self.to.as_ref().map(|it| &it.0));
        name.is_some_and(|it| it.strip_prefix(folder).is_some_and(|it| !it.contains('/')))
    }
}

impl Inode {
    /// What a sync would put on the disk.
    fn writable(&self) -> Vec<u8> {
        let mut bytes = self.written.to_vec();
        for at in self.lost.iter().cloned().flatten() {
            bytes[at] = self.synced.get(at).copied().unwrap_or(0);
        }
        bytes
    }

    fn lose_unsynced_pages(&mut self) {
        self.lost
            .push(self.synced.len().min(self.written.len())..self.written.len());
        let header = ..self.synced.len().min(self.written.len()).min(HEADER);
        if self.written[header] != self.synced[header] {
            self.lost.push(0..header.end);
        }
    }

    /// All, none or half of what is unsynced, and half with zeros for the rest.
    fn after_power_loss(&self) -> Vec<Vec<u8>> {
        let mut outcomes = vec![self.writable(), self.synced.to_vec()];
        if self.written.len() > self.synced.len() {
            let mut half = outcomes[0][..self.synced.len().midpoint(self.written.len())].to_vec();
            outcomes.push(half.clone());
            half.resize(self.written.len(), 0);
            outcomes.push(half);
        }
        outcomes.dedup();
        outcomes
    }
}

impl Image {
    pub(super) fn with_files(files: BTreeMap<String, Vec<u8>>, promise: Promise) -> Self {
        let names: Names = files.keys().cloned().zip(0..).collect();
        let inode = |bytes: Arc<Vec<u8>>| Inode {
            written: bytes.clone(),
            synced: bytes,
            lost: Vec::new(),
        };
        Self {
            promise,
            inodes: files.into_values().map(Arc::new).map(inode).collect(),
            synced_names: names.clone(),
            names,
            unsynced_changes: Vec::new(),
        }
    }

    pub(super) fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let file =
            |(name, &inode): (&String, &usize)| (name.clone(), self.inodes[inode].written.to_vec());
        self.names.iter().map(file).collect()
    }

    /// Each choice of the unsynced changes to names, with each fate of each file.
    pub(super) fn after_power_loss(&self) -> Vec<Self> {
        let mut directories = vec![self.synced_names.clone()];
        for change in &self.unsynced_changes {
            let mut changed = directories.clone();
            changed.iter_mut().for_each(|names| change.apply(names));
            directories.extend(changed);
            directories.sort();
            directories.dedup();
        }
        let promise = Promise {
            acknowledged: self.promise.durable,
            ..self.promise
        };
        let outcomes = directories.iter().flat_map(|names| self.fates_of(names));
        outcomes
            .map(|files| Self::with_files(files, promise))
            .collect()
    }

    fn fates_of(&self, names: &Names) -> Vec<BTreeMap<String, Vec<u8>>> {
        let mut outcomes = vec![BTreeMap::new()];
        for (name, &inode) in names {
            let mut longer = Vec::new();
            for bytes in self.inodes[inode].after_power_loss() {
                for mut files in outcomes.iter().cloned() {
                    files.insert(name.clone(), bytes.clone());
                    longer.push(files);
                }
            }
            outcomes = longer;
        }
        outcomes
    }

    pub(super) fn used_space(&self) -> usize {
        let lengths = self.names.values().map(|&it| self.inodes[it].written.len());
        lengths.map(|len| len.max(1).next_multiple_of(BLOCK)).sum()
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names
            .get(name)
            .copied()
            .ok_or(ErrorKind::NotFound.into())
    }

    fn relink(&mut self, from: Option<String>, to: Option<(String, usize)>) {
        let change = NameChange { from, to };
        change.apply(&mut self.names);
        self.unsynced_changes.push(change);
    }

    fn bytes(&mut self, inode: usize) -> &mut Vec<u8> {
        Arc::make_mut(&mut self.inodes[inode].written)
    }
}

/// `count` calls fail, starting with the one of number `first`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fault {
    pub(super) first: usize,
    pub(super) count: usize,
    /// A call that fails does its work all the same, and a write half of it.
    pub(super) takes_effect: bool,
    pub(super) kind: ErrorKind,
}

/// Runs before each sync, or with `true` before a snapshot's first write.
pub(super) type Hook = Arc<dyn Fn(bool) + Send + Sync>;

#[derive(Default)]
pub(super) struct Machine {
    pub(super) now: Image,
    /// The disk before each call.
    pub(super) history: Vec<Image>,
    pub(super) fault: Option<Fault>,
    pub(super) failed_calls: usize,
    /// The size of the disk, unless it has no end.
    pub(super) capacity: Option<usize>,
    pub(super) hook: Option<Hook>,
    process: usize,
}

impl Machine {
    /// The calls of the process so far reach the disk no more.
    pub(super) fn end_process(&mut self) {
        self.process += 1;
    }

    fn free_space(&self) -> Option<usize> {
        Some(self.capacity?.saturating_sub(self.now.used_space()))
    }
}

/// A directory of the machine, as one process sees it.
#[derive(Clone)]
pub(super) struct SimulatedDisk {
    machine: Arc<Mutex<Machine>>,
    process: usize,
    folder: String,
}

impl SimulatedDisk {
    pub(super) fn of(machine: &Arc<Mutex<Machine>>) -> Self {
        let process = machine.lock().process;
        Self {
            machine: machine.clone(),
            process,
            folder: String::new(),
        }
    }

    /// `work` is told whether the call is to fail.
    fn call<R>(&self, work: impl FnOnce(&mut Image, bool) -> io::Result<R>) -> io::Result<R> {
        let machine = &mut *self.machine.lock();
        if machine.process != self.process {
            return Err(io::Error::other("the process is dead"));
        }
        let number = machine.history.len();
        machine.history.push(machine.now.clone());
        let strikes = |it: &Fault| {
            number
                .checked_sub(it.first)
                .is_some_and(|nth| nth < it.count)
        };
        let Some(fault) = machine.fault.filter(strikes) else {
            return work(&mut machine.now, false);
        };
        machine.failed_calls += 1;
        if fault.takes_effect {
            let _ = work(&mut machine.now, true);
        }
        Err(fault.kind.into())
    }

    fn out_of_room<R>(&self) -> io::Result<R> {
        self.machine.lock().failed_calls += 1;
        Err(ErrorKind::StorageFull.into())
    }

    fn pause(&self, in_snapshot: bool) {
        let hook = self.machine.lock().hook.take();
        if let Some(hook) = hook {
            hook(in_snapshot);
            self.machine.lock().hook = Some(hook);
        }
    }

    fn full(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }
}

impl Disk for SimulatedDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.full(name).into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entry =
            |name: &String| Some(name.strip_prefix(&self.folder)?.split('/').next()?.into());
        self.call(|disk, _| Ok(disk.names.keys().filter_map(entry).collect()))
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read>> {
        self.call(|disk, _| {
            let bytes = disk.inodes[disk.find(&self.full(name))?].written.to_vec();
            Ok(Box::new(Cursor::new(bytes)) as _)
        })
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let is_new = self.machine.lock().now.find(&self.full(name)).is_err();
        if is_new && self.free_space().is_some_and(|it| it < BLOCK as u64) {
            return self.out_of_room();
        }
        self.call(|disk, _| {
            if disk.find(&self.full(name)).is_err() {
                disk.relink(None, Some((self.full(name), disk.inodes.len())));
                disk.inodes.push(Inode::default());
            }
            Ok(Box::new(OpenFile(self.clone(), disk.find(&self.full(name))?)) as _)
        })
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.call(|disk, _| {
            let inode = disk.find(&self.full(name))?;
            disk.bytes(inode)[..bytes.len()].copy_from_slice(bytes);
            (disk.inodes[inode].lost).retain(|it| *it != (0..bytes.len()));
            Ok(())
        })
    }

    fn truncate(&self, name: &str, len: u64) -> io::Result<()> {
        self.call(|disk, _| {
            let inode = disk.find(&self.full(name))?;
            disk.bytes(inode).resize(len as usize, 0);
            (disk.inodes[inode].lost.iter_mut()).for_each(|it| it.end = it.end.min(len as usize));
            Ok(())
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(|disk, _| {
            let inode = disk.find(&self.full(from))?;
            disk.relink(Some(self.full(from)), Some((self.full(to), inode)));
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.call(|disk, _| {
            disk.find(&self.full(name))?;
            disk.relink(Some(self.full(name)), None);
            Ok(())
        })
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.call(|disk, _| {
            for change in disk
                .unsynced_changes
                .extract_if(.., |it| it.is_in(&self.folder))
            {
                change.apply(&mut disk.synced_names);
            }
            Ok(())
        })
    }

    fn create_subdirectory(&self, name: &str) -> io::Result<Box<dyn Disk>> {
        let folder = self.full(name) + "/";
        self.call(|_, _| {
            Ok(Box::new(Self {
                folder,
                ..self.clone()
            }) as _)
        })
    }

    fn free_space(&self) -> Option<u64> {
        self.machine.lock().free_space().map(|it| it as u64)
    }
}

struct OpenFile(SimulatedDisk, usize);

impl DiskFile for OpenFile {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        if bytes.starts_with(b"LARDERsn") {
            self.0.pause(true);
        }
        let free = self.0.machine.lock().free_space();
        let is_whole = self.0.call(|disk, fails| {
            let file = disk.bytes(self.1);
            let in_last_block = file.len().max(1).next_multiple_of(BLOCK) - file.len();
            let room = free.map_or(usize::MAX, |it| it / BLOCK * BLOCK + in_last_block);
            file.extend(&bytes[..room.min(bytes.len() >> u8::from(fails))]);
            Ok(bytes.len() <= room)
        })?;
        if is_whole {
            Ok(())
        } else {
            self.0.out_of_room()
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.0.pause(false);
        self.0.call(|disk, fails| {
            let inode = &mut disk.inodes[self.1];
            match fails {
                true => inode.lose_unsynced_pages(),
                false => inode.synced = Arc::new(inode.writable()),
            }
            Ok(())
        })
    }
}
