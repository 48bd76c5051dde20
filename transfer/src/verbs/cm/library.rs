//! librdmacm, loaded at run time: its channels, identifiers and events.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null, null_mut};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use crate::verbs::sys::{ibv_context, ibv_qp_attr, ibv_qp_state};
use crate::{Error, ErrorKind, Result};

pub const ADDRESS_RESOLVED: c_int = 0;
pub const ROUTE_RESOLVED: c_int = 2;
pub const CONNECT_REQUEST: c_int = 4;
pub const CONNECT_RESPONSE: c_int = 5;
pub const ESTABLISHED: c_int = 9;
const RELIABLE_PORTS: c_int = 0x0106;

/// The first field of `rdma_cm_id`.
#[repr(C)]
pub struct RawId {
    verbs: *mut ibv_context,
}

#[repr(C)]
struct RawChannel {
    descriptor: c_int,
}

/// `rdma_conn_param`.
#[repr(C)]
struct Parameters {
    private_data: *const c_void,
    private_data_len: u8,
    responder_resources: u8,
    initiator_depth: u8,
    flow_control: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    srq: u8,
    qp_num: u32,
}

/// The start of `rdma_cm_event`.
#[repr(C)]
struct RawEvent {
    id: *mut RawId,
    listener: *mut RawId,
    kind: c_int,
    status: c_int,
    parameters: Parameters,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Library {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: its initialisers have no preconditions, the signatures are those of <rdma/rdma_cma.h>, and it
            // stays loaded.
            unsafe {
                let loaded = libloading::Library::new("librdmacm.so.1")?;
                Ok(Library { $($name: *loaded.get(stringify!($name))?,)* _loaded: loaded })
            }
        }
    };
}

functions! {
    rdma_create_event_channel() -> *mut RawChannel;
    rdma_destroy_event_channel(*mut RawChannel);
    rdma_get_cm_event(*mut RawChannel, *mut *mut RawEvent) -> c_int;
    rdma_ack_cm_event(*mut RawEvent) -> c_int;
    rdma_create_id(*mut RawChannel, *mut *mut RawId, *mut c_void, c_int) -> c_int;
    rdma_destroy_id(*mut RawId) -> c_int;
    rdma_set_option(*mut RawId, c_int, c_int, *const c_void, usize) -> c_int;
    rdma_bind_addr(*mut RawId, *const nix::libc::sockaddr) -> c_int;
    rdma_get_src_port(*mut RawId) -> u16;
    rdma_listen(*mut RawId, c_int) -> c_int;
    rdma_resolve_addr(*mut RawId, *const nix::libc::sockaddr, *const nix::libc::sockaddr, c_int) -> c_int;
    rdma_resolve_route(*mut RawId, c_int) -> c_int;
    rdma_connect(*mut RawId, *const Parameters) -> c_int;
    rdma_accept(*mut RawId, *const Parameters) -> c_int;
    rdma_establish(*mut RawId) -> c_int;
    rdma_init_qp_attr(*mut RawId, *mut ibv_qp_attr, *mut c_int) -> c_int;
}

fn checked(status: c_int) -> nix::Result<()> {
    Errno::result(status).map(drop)
}

pub struct Channel {
    raw: NonNull<RawChannel>,
    library: &'static Library,
}

// SAFETY: librdmacm's objects belong to no thread, and it locks what it shares.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

pub struct Event {
    pub kind: c_int,
    pub status: c_int,
    /// The [`Id::token`] of the identifier that the event is for.
    pub token: usize,
    /// For a connection request, the new identifier and the private data.
    pub request: Option<(Id, Vec<u8>)>,
}

impl Channel {
    pub fn new() -> Result<Arc<Self>> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        let lack = |cause, remedy| {
            Error::new(ErrorKind::Unavailable, format!("could not use rdma_cm: {cause}")).with_remedy(remedy)
        };
        let library = LIBRARY.get_or_init(|| load().ok()).as_ref();
        let library = library
            .ok_or_else(|| lack("librdmacm.so.1 could not be loaded", "install it (Debian: librdmacm1)"))?;
        // SAFETY: it has no preconditions.
        let raw = NonNull::new(unsafe { (library.rdma_create_event_channel)() });
        let raw =
            raw.ok_or_else(|| lack("/dev/infiniband/rdma_cm could not be opened", "`modprobe rdma_ucm`"))?;
        Ok(Arc::new(Self { raw, library }))
    }

    /// Waits for the next event. Only one thread at a time may call this.
    pub fn next(self: &Arc<Self>, max_wait: Duration) -> nix::Result<Option<Event>> {
        // SAFETY: the channel is open for as long as `self` lives.
        let descriptor = unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().descriptor) };
        let max_wait = PollTimeout::try_from(max_wait).unwrap_or(PollTimeout::MAX);
        if poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], max_wait).unwrap_or(0) == 0 {
            return Ok(None);
        }
        let mut raw = null_mut();
        // SAFETY: an event and its private data are valid until it is acknowledged. A request's identifier is ours.
        unsafe {
            checked((self.library.rdma_get_cm_event)(self.raw.as_ptr(), &mut raw))?;
            let RawEvent { id, kind, status, ref parameters, .. } = *raw;
            let request = (kind == CONNECT_REQUEST).then(|| {
                let data = NonNull::new(parameters.private_data.cast_mut().cast::<u8>());
                let data = data.map(|it| {
                    std::slice::from_raw_parts(it.as_ptr(), parameters.private_data_len.into()).to_vec()
                });
                (Id { raw: id, channel: self.clone() }, data.unwrap_or_default())
            });
            (self.library.rdma_ack_cm_event)(raw);
            Ok(Some(Event { kind, status, token: id.addr(), request }))
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: each identifier holds the channel, so none is left.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw.as_ptr()) }
    }
}

/// One end of a connection, or a listener. Dropping it refuses or ends the connection.
pub struct Id {
    raw: *mut RawId,
    channel: Arc<Channel>,
}

// SAFETY: as for `Channel`.
unsafe impl Send for Id {}
// SAFETY: as for `Channel`.
unsafe impl Sync for Id {}

macro_rules! call {
    ($id:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the identifier is alive, and the arguments outlive the call.
        unsafe { ($id.channel.library.$function)($id.raw, $($argument),*) }
    };
}

impl Id {
    pub fn new(channel: &Arc<Channel>) -> nix::Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the channel is open.
        checked(unsafe {
            (channel.library.rdma_create_id)(channel.raw.as_ptr(), &mut raw, null_mut(), RELIABLE_PORTS)
        })?;
        Ok(Self { raw, channel: channel.clone() })
    }

    pub fn token(&self) -> usize {
        self.raw.addr()
    }

    /// The name of the device that the identifier's address belongs to.
    pub fn device(&self) -> Option<String> {
        // SAFETY: librdmacm keeps the context and its device open while the identifier lives.
        let name = unsafe { (*(*self.raw).verbs.as_ref()?.device).name };
        Some(name.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte as u8)).collect())
    }

    pub fn set_traffic_class(&self, class: u8) -> nix::Result<()> {
        checked(call!(self.rdma_set_option(0, 0, (&raw const class).cast(), 1)))
    }

    /// Listens at `address`, and returns the port number.
    pub fn listen(&self, address: SocketAddr) -> nix::Result<u16> {
        let address = SockaddrStorage::from(address);
        checked(call!(self.rdma_bind_addr(address.as_ptr())))?;
        checked(call!(self.rdma_listen(0)))?;
        Ok(u16::from_be(call!(self.rdma_get_src_port())))
    }

    pub fn resolve_address(&self, ends: [SocketAddr; 2], max_wait: Duration) -> nix::Result<()> {
        let [from, to] = ends.map(SockaddrStorage::from);
        checked(call!(self.rdma_resolve_addr(from.as_ptr(), to.as_ptr(), max_wait.as_millis() as c_int)))
    }

    pub fn resolve_route(&self, max_wait: Duration) -> nix::Result<()> {
        checked(call!(self.rdma_resolve_route(max_wait.as_millis() as c_int)))
    }

    pub fn connect(&self, pair: u32, private_data: &[u8]) -> nix::Result<()> {
        let parameters = Parameters {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len() as u8,
            ..Parameters::of(pair)
        };
        checked(call!(self.rdma_connect(&parameters)))
    }

    pub fn accept(&self, pair: u32) -> nix::Result<()> {
        checked(call!(self.rdma_accept(&Parameters::of(pair))))
    }

    pub fn establish(&self) -> nix::Result<()> {
        checked(call!(self.rdma_establish()))
    }

    /// The attributes that the connection manager prescribes for a queue pair in `state`.
    pub fn attributes(&self, state: ibv_qp_state) -> nix::Result<ibv_qp_attr> {
        let (mut attributes, mut mask) = (ibv_qp_attr { qp_state: state, ..Default::default() }, 0);
        checked(call!(self.rdma_init_qp_attr(&mut attributes, &mut mask))).map(|()| attributes)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        call!(self.rdma_destroy_id());
    }
}

impl Parameters {
    /// The depths and retry counts here are placeholders. This crate owns the queue pair, and sets the real ones on
    /// it.
    fn of(qp_num: u32) -> Self {
        Self {
            private_data: null(),
            private_data_len: 0,
            responder_resources: 1,
            initiator_depth: 1,
            flow_control: 0,
            retry_count: 7,
            rnr_retry_count: 7,
            srq: 0,
            qp_num,
        }
    }
}
