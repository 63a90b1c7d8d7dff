//! How fast keys and bytes get into a task and back.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::Result;
use crate::cluster::Cluster;

const KEYS: usize = 1001;
/// Every process on the way is asleep when a person types.
const BETWEEN_KEYS: Duration = Duration::from_millis(5);
const SPAN: Duration = Duration::from_secs(2);

/// For each key, the seconds until a task's terminal has echoed it, in rising order.
pub(crate) fn echoes(cluster: &Cluster) -> Result<Vec<f64>> {
    let mut run = cluster.allot("run --tty -- sh -c");
    let mut run =
        run.arg("echo; read line").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut keyboard, mut screen) = run.stdin.take().zip(run.stdout.take()).ok_or("no pipes")?;
    screen.read_exact(&mut [0; 2])?;
    let mut times = Vec::new();
    for _ in 0..KEYS {
        std::thread::sleep(BETWEEN_KEYS);
        let began = Instant::now();
        keyboard.write_all(b"k")?;
        screen.read_exact(&mut [0])?;
        times.push(began.elapsed().as_secs_f64());
    }
    keyboard.write_all(b"\n")?;
    run.wait()?;
    times.sort_by(f64::total_cmp);
    Ok(times)
}

/// Bytes a second from a task's port and to it, and then over plain loopback.
pub(crate) fn rates(cluster: &Cluster) -> Result<[f64; 3]> {
    let port = TcpListener::bind("127.0.0.1:0")?;
    let mut job = cluster.allot("run --name port -- sh -c");
    let mut job =
        job.arg("echo; exec sleep 600").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    job.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0])?;
    let mut forward = cluster.allot(&format!("forward port 0:{}", port.local_addr()?.port()));
    let mut forward = forward.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut address = String::new();
    BufReader::new(forward.stdout.take().ok_or("no pipe")?).read_line(&mut address)?;

    let pair =
        |address: &str| -> Result<_> { Ok((TcpStream::connect(address)?, port.accept()?.0)) };
    let ((near, far), (other_near, other_far)) = (pair(address.trim())?, pair(address.trim())?);
    let (plain_near, plain_far) = pair(&port.local_addr()?.to_string())?;
    let rates = [rate(far, near)?, rate(other_near, other_far)?, rate(plain_near, plain_far)?];
    cluster.allot("cancel port").output()?;
    job.wait().and(forward.wait())?;
    Ok(rates)
}

fn rate(mut from: TcpStream, mut to: TcpStream) -> Result<f64> {
    let began = Instant::now();
    std::thread::spawn(move || {
        let chunk = vec![7; 1 << 20];
        while began.elapsed() < SPAN && from.write_all(&chunk).is_ok() {}
    });
    let (mut buffer, mut bytes) = (vec![0; 1 << 20], 0);
    while let count @ 1.. = to.read(&mut buffer)? {
        bytes += count;
    }
    Ok(bytes as f64 / began.elapsed().as_secs_f64())
}
