//! Decides who listens and where, from the launcher or the user's rendezvous.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::door::Door;
use super::handshake::Key;
use super::invitation::{self, Invitation};
use super::launcher::{Channel, Launcher};
use super::visit::Visit;
use super::{Job, JobOptions, Peer, could_not_meet, local, pmi, pmix, slurm};
use crate::{Error, Result};

pub(super) enum Meeting {
    Host(Door),
    Guest(Visit),
}

/// The ranks that have met, as one of them sees it.
pub(super) struct Party {
    pub rank: usize,
    pub size: usize,
    pub timeout: Duration,
    pub contacts: Vec<Contact>,
}

pub(super) struct Contact {
    pub peer: Peer,
    pub messages: TcpStream,
    pub lifeline: TcpStream,
}

/// What this rank knows of the meeting point.
pub(super) enum Place {
    Here(TcpListener),
    Among(Vec<SocketAddr>),
}

pub(super) fn arrange(options: &JobOptions) -> Result<Meeting> {
    // Local ranks that go to a rendezvous are one host's share of a job that is started by hand.
    let launcher =
        Launcher::detect()?.filter(|found| found.channel != Channel::Local || options.rendezvous.is_none());
    let size = launcher.as_ref().map_or(options.ranks, |launcher| launcher.size);
    check(options, size)?;
    let (place, secret) = match (&options.rendezvous, &launcher) {
        (Some(address), None) => (at_rendezvous(address, None)?, String::new()),
        (Some(address), Some(launcher)) => {
            (at_rendezvous(address, Some(launcher.rank))?, launcher.identity.clone())
        }
        (None, Some(launcher)) => through_launcher(launcher, options.timeout)?,
        (None, None) => {
            return Err(could_not_meet("no launcher started this process")
                .with_remedy("mpirun, srun or a rendezvous address"));
        }
    };
    Ok(meeting(place, &secret, launcher.map(|launcher| launcher.rank), size, options))
}

/// Whatever launcher there may be is not asked.
pub(super) fn arrange_at(place: Place, options: &JobOptions) -> Result<Meeting> {
    check(options, options.ranks).map(|()| meeting(place, "", None, options.ranks, options))
}

fn check(options: &JobOptions, size: usize) -> Result<()> {
    if !(Duration::from_millis(10)..=Duration::from_secs(365 * 86_400)).contains(&options.timeout) {
        return Err(Error::invalid("could not join a job: the timeout is from 10 ms to a year"));
    }
    if !(1..=Job::MAX_RANKS).contains(&size) {
        return Err(Error::invalid(format!(
            "could not join a job of {size} ranks: the most is {}",
            Job::MAX_RANKS
        )));
    }
    Ok(())
}

fn meeting(place: Place, secret: &str, rank: Option<usize>, size: usize, options: &JobOptions) -> Meeting {
    let users_secret = std::env::var("RAILGAUGE_SECRET").unwrap_or_default();
    let key = Key::new(&[secret, &users_secret, &options.name, &size.to_string()]);
    match place {
        Place::Here(listener) => Meeting::Host(Door { listener, key, size }),
        Place::Among(candidates) => {
            let is_named = options.rendezvous.is_some() || candidates.len() == 1;
            Meeting::Guest(Visit { candidates, is_named, key, rank, size })
        }
    }
}

fn through_launcher(launcher: &Launcher, timeout: Duration) -> Result<(Place, String)> {
    type Share = fn(Option<String>) -> Result<String>;
    let in_time = |share: Share| invite(launcher, |word| within(timeout, move || share(word)));
    match launcher.channel {
        Channel::Local => local::meeting_place(launcher.rank),
        #[cfg(feature = "mpi")]
        _ if super::mpi::connect(launcher)? => invite(launcher, super::mpi::share),
        Channel::Pmi => in_time(pmi::share),
        Channel::Pmix => in_time(pmix::share),
        Channel::SlurmPmix if pmix::is_available() => in_time(pmix::share),
        Channel::Slurm | Channel::SlurmPmix => {
            Ok((slurm::meeting_place(launcher)?, launcher.identity.clone()))
        }
    }
}

/// `share` takes a word from rank 0, and returns it on every rank.
fn invite(
    launcher: &Launcher,
    share: impl FnOnce(Option<String>) -> Result<String>,
) -> Result<(Place, String)> {
    if launcher.rank != 0 {
        let invitation: Invitation = share(None)?.parse()?;
        return Ok((Place::Among(invitation.candidates()), invitation.secret));
    }
    let (listener, invitation) = Invitation::open(launcher.all_local)?;
    share(Some(invitation.to_string()))?;
    Ok((Place::Here(listener), invitation.secret))
}

/// A launcher's barrier has no timeout of its own.
fn within(timeout: Duration, share: impl FnOnce() -> Result<String> + Send + 'static) -> Result<String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(share()));
    receiver.recv_timeout(timeout).unwrap_or_else(|_| {
        Err(could_not_meet(format!("not all of them reached the launcher's barrier in {timeout:?}"))
            .with_remedy("look for a host where the program did not start, or raise the timeout"))
    })
}

fn at_rendezvous(address: &str, rank: Option<usize>) -> Result<Place> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("could not use `{address}` as HOST:PORT: {cause}"))
    };
    let candidates: Vec<_> = address.to_socket_addrs().map_err(|cause| unusable(&cause))?.collect();
    let Some(port @ 1..) = candidates.first().map(SocketAddr::port) else {
        return Err(unusable(&"the port is 0"));
    };
    if rank.is_some_and(|rank| rank != 0) {
        return Ok(Place::Among(candidates));
    }
    // Debian maps a host's own name to a loopback address, which the other hosts could not reach.
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let is_own_name =
        host.parse::<IpAddr>().is_err() && !host.contains("localhost") && candidates[0].ip().is_loopback();
    let listener = if is_own_name {
        invitation::listen(false, port)
    } else {
        // One address only: were a second tried, two ranks of one host could both become rank 0.
        let mut attempts = candidates.iter().map(TcpListener::bind);
        let is_elsewhere = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::AddrNotAvailable;
        attempts
            .find(|attempt| !attempt.as_ref().is_err_and(is_elsewhere))
            .unwrap_or(Err(std::io::ErrorKind::AddrNotAvailable.into()))
    };
    match listener {
        Ok(listener) => Ok(Place::Here(listener)),
        Err(cause) if rank.is_some() || cause.kind() == std::io::ErrorKind::PermissionDenied => {
            Err(could_not_meet(format!("rank 0 cannot listen on {address}: {cause}"))
                .with_remedy("a free port on the host of rank 0"))
        }
        Err(_) => Ok(Place::Among(candidates)),
    }
}
