//! PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` speak, through a library loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use libloading::Library;
use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

use super::could_not_meet;
use crate::Result;

const KEY: &CStr = c"railgauge";
const BOOL: u16 = 1;
const STRING: u16 = 3;
const GLOBAL_SCOPE: u8 = 3;

#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`. Its union is shorter than this in every version.
#[repr(C)]
struct Value {
    kind: u16,
    data: *const c_char,
    rest: [usize; 7],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

struct Client {
    library: Library,
    /// Open MPI 4 renames the functions of the copy that it bundles.
    prefix: &'static str,
}

/// Whether libpmix can be loaded. Slurm often loads it from a folder off the loader's path, and only root can see
/// which, because the step daemon runs as root. The tasks then meet as those of a plain `srun` do.
pub(super) fn is_available() -> bool {
    // The library is never unloaded, for the reason given in `share`.
    Client::load().map(std::mem::forget).is_some()
}

/// Returns rank 0's `text` on every rank.
pub(super) fn share(text: Option<String>) -> Result<String> {
    let client = Client::load().ok_or_else(|| {
        could_not_meet("the launcher speaks PMIx, and libpmix.so.2 could not be loaded")
            .with_remedy("put the launcher's libpmix on LD_LIBRARY_PATH, or name a rendezvous address")
    })?;
    let shared = client.share(text);
    // The library is never unloaded, because its threads and exit handlers may outlive `PMIx_Finalize`.
    std::mem::forget(client);
    shared.map_err(|cause| could_not_meet(cause).with_remedy("a rendezvous address"))
}

impl Client {
    fn load() -> Option<Self> {
        let mut paths = launchers_libraries();
        paths.extend(std::env::var("OMPI_LIBDIR_LOC").map(|folder| format!("{folder}/libpmix.so.2")));
        paths.push("libpmix.so.2".into());
        paths.iter().find_map(|path| {
            // SAFETY: PMIx's initialisers have no preconditions. Its plug-ins need its symbols to be global.
            let library = unsafe { unix::Library::open(Some(path.as_str()), RTLD_NOW | RTLD_GLOBAL) };
            let library = Library::from(library.ok()?);
            let has_init = |prefix: &&str| {
                // SAFETY: the symbol is only looked for.
                unsafe { library.get::<*const ()>(format!("{prefix}PMIx_Init").as_str()) }.is_ok()
            };
            let prefix = ["", "OPAL_MCA_PMIX3X_"].into_iter().find(has_init)?;
            Some(Self { library, prefix })
        })
    }

    /// # Safety
    /// `F` is the function's type, and `call` gives it valid arguments.
    unsafe fn call<F: Copy>(&self, name: &str, call: impl FnOnce(F) -> c_int) -> Result<(), String> {
        // SAFETY: the caller's promise.
        let function = unsafe { self.library.get::<F>(format!("{}PMIx_{name}", self.prefix).as_str()) };
        match call(*function.map_err(|cause| cause.to_string())?) {
            0 => Ok(()),
            status => Err(format!("PMIx_{name} failed with status {status}")),
        }
    }

    fn share(&self, text: Option<String>) -> Result<String, String> {
        let mut me = Process { namespace: [0; 256], rank: 0 };
        let mut collect = Info {
            key: [0; 512],
            flags: 0,
            value: Value { kind: BOOL, data: std::ptr::without_provenance(1), rest: [0; 7] },
        };
        collect.key[..12].copy_from_slice(b"pmix.collect");
        let mut found: *mut Value = null_mut();
        // SAFETY: the types are those of the PMIx standard, and every pointer outlives its call.
        unsafe {
            self.call("Init", |init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int| {
                init(&mut me, null(), 0)
            })?;
            if let Some(text) = text {
                let text = CString::new(text).map_err(|cause| cause.to_string())?;
                let value = Value { kind: STRING, data: text.as_ptr(), rest: [0; 7] };
                self.call("Put", |put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int| {
                    put(GLOBAL_SCOPE, KEY.as_ptr(), &value)
                })?;
            }
            self.call("Commit", |commit: unsafe extern "C" fn() -> c_int| commit())?;
            self.call(
                "Fence",
                |fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int| {
                    fence(null(), 0, &collect, 1)
                },
            )?;
            let rank_0 = Process { rank: 0, ..me };
            self.call(
                "Get",
                |get: unsafe extern "C" fn(
                    *const Process,
                    *const c_char,
                    *const Info,
                    usize,
                    *mut *mut Value,
                ) -> c_int| { get(&rank_0, KEY.as_ptr(), null(), 0, &mut found) },
            )?;
            if found.is_null() || (*found).kind != STRING {
                return Err("PMIx_Get returned no text".into());
            }
            let text = CStr::from_ptr((*found).data).to_string_lossy().into_owned();
            self.call("Finalize", |finalize: unsafe extern "C" fn(*const Info, usize) -> c_int| {
                finalize(null(), 0)
            })?;
            Ok(text)
        }
    }
}

/// The paths of the PMIx libraries that the nearest ancestor process has loaded. Sites install several, and only the
/// launcher's own is sure to work with it. The parent may be a wrapper such as `numactl` or a shell, so the search
/// goes on upwards.
fn launchers_libraries() -> Vec<String> {
    let parent_of = |process: &String| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let pmix_of = |process: String| {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).ok()?;
        let mut paths = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
        let is_pmix = |path: &&str| path.contains("/libpmix.so") || path.ends_with("/mca_pmix_pmix3x.so");
        let mut found: Vec<_> = paths.by_ref().filter(is_pmix).map(str::to_owned).collect();
        found.dedup();
        (!found.is_empty()).then_some(found)
    };
    std::iter::successors(parent_of(&"self".into()), parent_of).find_map(pmix_of).unwrap_or_default()
}
