//! The system's MPI as a candidate to compare with, in a build that links one.

#[cfg(feature = "mpi")]
mod linked;

#[cfg(not(feature = "mpi"))]
pub use self::absent::{MpiCall, library};
#[cfg(feature = "mpi")]
pub use self::linked::{MpiCall, library};

#[cfg(not(feature = "mpi"))]
mod absent {
    use railgauge_collectives::Layout;

    use crate::commands::coll::case::Case;
    use crate::measure::payload::Bytes;

    pub enum MpiCall {}

    impl MpiCall {
        pub fn new(_: &Case, _: &Layout) -> Option<Self> {
            None
        }

        pub fn barrier(&self) {
            match *self {}
        }

        pub fn run(&self, _: [Bytes; 2]) {
            match *self {}
        }
    }

    pub fn library() -> Option<String> {
        None
    }
}
