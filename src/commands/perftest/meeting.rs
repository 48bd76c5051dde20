//! How server and client find each other, and find out that the other is not Railgauge.
//!
//! perftest's client starts with its version in 16 bytes, and its server answers alike. So do we, with our name.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use railgauge_transfer::{Error, ErrorKind, Job, JobOptions, Result};

const GREETING: &[u8; 16] = b"railgauge\0\0\0\0\0\0\0";
/// The client keeps trying for this long, since scripts start the two ends at nearly the same time.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The job, in which the server is rank 0, and the address by which this end was reached or went out.
pub type Met = (Job, IpAddr);

fn options() -> JobOptions {
    let mut options = JobOptions::default();
    options.name = concat!("perftest ", env!("CARGO_PKG_VERSION")).into();
    options
}

pub fn listen(port: u16) -> Result<TcpListener> {
    let everywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(&everywhere[..]).map_err(|cause| {
        failure(format!("could not listen on port {port}: {cause}")).with_remedy("another -p")
    })
}

/// Waits for a client, with no timeout. It ignores connections that do not greet, such as port scans.
pub fn await_client(listener: TcpListener) -> Result<Met> {
    loop {
        let (stream, client) =
            listener.accept().map_err(|cause| failure(format!("could not accept a client: {cause}")))?;
        let Ok((greeting, own)) = greet(&stream) else { continue };
        if greeting == *GREETING {
            return Ok((Job::listen(listener, &options())?, own));
        } else if perftest_version(&greeting).is_some() {
            return Err(not_railgauge(&greeting, client));
        }
    }
}

pub fn call_server(host: &str, port: u16) -> Result<Met> {
    let addresses = (host, port).to_socket_addrs();
    let addresses =
        Vec::from_iter(addresses.map_err(|cause| failure(format!("could not find {host}: {cause}")))?);
    let began = Instant::now();
    let (stream, server) = loop {
        let mut attempts = addresses.iter().map(|&it| Ok((TcpStream::connect_timeout(&it, TIMEOUT)?, it)));
        let first = attempts.next().unwrap_or(Err(io::Error::from(io::ErrorKind::NotFound)));
        match first.or_else(|cause| attempts.find(io::Result::is_ok).unwrap_or(Err(cause))) {
            Ok(found) => break found,
            Err(_) if began.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(20)),
            Err(cause) => {
                return Err(failure(format!("could not reach a server at {host}, port {port}: {cause}"))
                    .with_remedy("start it first, with the same -p. It has to be Railgauge, and is met over TCP even with -R"));
            }
        }
    };
    match greet(&stream) {
        Ok((greeting, own)) if greeting == *GREETING => Ok((Job::connect(server, &options())?, own)),
        answer => Err(not_railgauge(&answer.map_or([0; 16], |(greeting, _)| greeting), server)),
    }
}

fn greet(mut stream: &TcpStream) -> io::Result<([u8; 16], IpAddr)> {
    let mut greeting = [0; 16];
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(GREETING)?;
    stream.read_exact(&mut greeting)?;
    Ok((greeting, stream.local_addr()?.ip().to_canonical()))
}

fn perftest_version(greeting: &[u8; 16]) -> Option<&str> {
    let version = str::from_utf8(greeting.split(|&byte| byte == 0).next()?).ok()?;
    version.parse::<f32>().is_ok().then_some(version)
}

fn not_railgauge(greeting: &[u8; 16], address: SocketAddr) -> Error {
    let who = perftest_version(greeting)
        .map_or("not Railgauge's perftest".into(), |it| format!("the real perftest ({it})"));
    let address = address.ip().to_canonical();
    failure(format!("the other end, at {address}, is {who}: both ends have to be Railgauge"))
        .with_remedy("`railgauge perftest` on both hosts, or perftest on both")
}

fn failure(message: String) -> Error {
    Error::new(ErrorKind::Bootstrap, message)
}
