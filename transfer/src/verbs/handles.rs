//! Owners of devices and protection domains. Each keeps its parents alive, so they are destroyed in the right order.
//! A failure to destroy one only leaks it.

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use nix::errno::Errno;

use super::failure::creation_failed;
use super::library::{Library, library};
use super::sys::*;

use crate::{Error, ErrorKind, Result};

/// A verb from a context's extended table, if the provider has it.
macro_rules! extended {
    ($context:expr, $verb:ident) => {
        $context.extended_table(std::mem::offset_of!(verbs_context, $verb)).and_then(|table| {
            // SAFETY: the table reaches as far as this field.
            unsafe { (*table).$verb }
        })
    };
}
pub(super) use extended;

/// A pointer to a verbs object.
pub(super) struct Raw<T>(NonNull<T>);

impl<T> std::fmt::Debug for Raw<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

// SAFETY: libibverbs' calls are thread-safe.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    /// Takes what a creating call has just returned, with its `errno`.
    pub(super) fn created(pointer: *mut T) -> Result<Self, Errno> {
        NonNull::new(pointer).map(Self).ok_or_else(Errno::last)
    }

    #[inline]
    pub(super) fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

pub(super) struct Devices {
    library: &'static Library,
    list: Raw<*mut ibv_device>,
    count: usize,
}

impl Devices {
    pub(super) fn list() -> Result<Self> {
        let (library, mut count) = (library()?, 0);
        // SAFETY: `count` is valid to write.
        let list =
            Raw::created(unsafe { (library.ibv_get_device_list)(&mut count) }).map_err(
                |cause| match cause {
                    Errno::ENOSYS => Error::new(
                        ErrorKind::NoAdapter,
                        "has no RDMA adapter: the kernel's verbs are not loaded",
                    )
                    .with_remedy("`modprobe ib_uverbs`, and the adapter's driver"),
                    _ => Error::system("list the RDMA devices", cause),
                },
            )?;
        Ok(Self { library, list, count: count as usize })
    }

    fn iter(&self) -> impl Iterator<Item = (String, *mut ibv_device)> {
        (0..self.count).map(|index| {
            // SAFETY: the list holds `count` devices until it is freed, and their names end in a NUL.
            unsafe {
                let device = *self.list.get().add(index);
                let name = CStr::from_ptr((*device).name.as_ptr()).to_string_lossy().into_owned();
                (name, device)
            }
        })
    }

    pub(super) fn open_each(&self) -> impl Iterator<Item = Result<Context>> {
        self.iter().map(|(name, device)| self.open(name, device))
    }

    fn open(&self, name: String, device: *mut ibv_device) -> Result<Context> {
        // SAFETY: the device is from this list.
        let raw = Raw::created(unsafe { (self.library.ibv_open_device)(device) }).map_err(|cause| {
            Error::system(format_args!("open {name}"), cause).with_remedy(
                "check the rights to /dev/infiniband/uverbs*; in a container, pass those devices in",
            )
        })?;
        Ok(Context { library: self.library, raw, name })
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        // SAFETY: freed once. Devices that were opened stay valid.
        unsafe { (self.library.ibv_free_device_list)(self.list.get()) }
    }
}

#[derive(Debug)]
pub(super) struct Context {
    pub library: &'static Library,
    pub raw: Raw<ibv_context>,
    pub name: String,
}

impl Context {
    pub(super) fn open(name: &str) -> Result<Self> {
        let devices = Devices::list()?;
        let found = devices.iter().find(|(listed, _)| listed == name);
        let (name, device) =
            found.ok_or_else(|| Error::system(format_args!("open {name}"), "it has gone"))?;
        devices.open(name, device)
    }

    /// Whether the device uses InfiniBand's transport protocol. InfiniBand and RoCE do; iWARP, EFA and usNIC do not.
    pub(super) fn has_infiniband_transport(&self) -> bool {
        // SAFETY: an open context keeps its device.
        unsafe { (*(*self.raw.get()).device).transport_type == IBV_TRANSPORT_IB }
    }

    pub(super) fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the table is set when the context is opened, and lives as long as it does.
        unsafe { &(*self.raw.get()).ops }
    }

    /// The context's extended table of verbs, if it includes the field at `offset`. The table lies before the context
    /// and grows downwards, so an older provider's lacks the first fields.
    pub(super) fn extended_table(&self, offset: usize) -> Option<*const verbs_context> {
        let context = self.raw.get().cast_const();
        let table =
            context.wrapping_byte_sub(std::mem::offset_of!(verbs_context, context)).cast::<verbs_context>();
        // SAFETY: `abi_compat` says that the table exists before its size is read.
        unsafe {
            (*context).abi_compat.addr() == usize::MAX && (*table).sz >= size_of::<verbs_context>() - offset
        }
        .then_some(table)
    }

    /// The bytes of NIC memory, or 0.
    pub(super) fn query_nic_memory(&self) -> usize {
        let mut attributes = ibv_device_attr_ex::default();
        let Some(query) = extended!(self, query_device_ex) else { return 0 };
        // SAFETY: the context is open and `attributes` is valid to write.
        let status = unsafe {
            query(self.raw.get(), std::ptr::null(), &mut attributes, size_of::<ibv_device_attr_ex>())
        };
        if status == 0 { attributes.max_dm_size as usize } else { 0 }
    }

    pub(super) fn query_device(&self) -> Result<ibv_device_attr> {
        let mut attributes = ibv_device_attr::default();
        // SAFETY: the context is open and `attributes` is valid to write.
        self.queried(unsafe { (self.library.ibv_query_device)(self.raw.get(), &mut attributes) })?;
        Ok(attributes)
    }

    pub(super) fn query_port(&self, port: u8) -> Result<ibv_port_attr> {
        let (context, mut attributes) = (self.raw.get(), ibv_port_attr::default());
        // Only the extended call fills in `flags`.
        let extended = extended!(self, query_port);
        // SAFETY: the context is open and `attributes` is valid to write.
        let status = unsafe {
            match extended {
                Some(query) => query(context, port, &mut attributes, size_of::<ibv_port_attr>()),
                None => (self.library.ibv_query_port)(context, port, &mut attributes),
            }
        };
        self.queried(status)?;
        Ok(attributes)
    }

    /// The entry at `index`, unless it is empty.
    pub(super) fn query_gid(&self, port: u8, index: u8) -> Option<ibv_gid_entry> {
        let (mut entry, size) = (ibv_gid_entry::default(), size_of::<ibv_gid_entry>());
        // SAFETY: the context is open and `entry` is valid to write.
        let status = unsafe {
            (self.library._ibv_query_gid_ex)(self.raw.get(), port.into(), index.into(), &mut entry, 0, size)
        };
        (status == 0).then_some(entry)
    }

    pub(super) fn query_partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        // SAFETY: the context is open and `key` is valid to write.
        let status = unsafe { (self.library.ibv_query_pkey)(self.raw.get(), port, index.into(), &mut key) };
        (status == 0).then_some(u16::from_be(key))
    }

    fn queried(&self, status: i32) -> Result<()> {
        match status {
            0 => Ok(()),
            _ => Err(Error::system(format_args!("query {}", self.name), Errno::from_raw(status))),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: closed once, after all its children.
        unsafe { (self.library.ibv_close_device)(self.raw.get()) };
    }
}

#[derive(Debug)]
pub(super) struct Domain {
    pub raw: Raw<ibv_pd>,
    pub context: Context,
}

impl Domain {
    pub(super) fn new(context: Context) -> Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = Raw::created(unsafe { (context.library.ibv_alloc_pd)(context.raw.get()) })
            .map_err(|cause| creation_failed("make a protection domain", &context.name, cause))?;
        Ok(Arc::new(Self { raw, context }))
    }

    pub(super) fn library(&self) -> &'static Library {
        self.context.library
    }

    pub(super) fn failed(&self, action: &str) -> impl FnOnce(Errno) -> Error {
        move |cause| creation_failed(action, &self.context.name, cause)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: freed once, after all its children.
        unsafe { (self.library().ibv_dealloc_pd)(self.raw.get()) };
    }
}
