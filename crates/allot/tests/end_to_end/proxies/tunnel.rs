//! A stand-in for an HTTP proxy, which leads every `CONNECT` to one address.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// `ada:p@ss` in Base64.
const CREDENTIAL: &str = "Basic YWRhOnBAc3M=";

pub(super) struct Tunnel {
    address: SocketAddr,
    heads: Arc<Mutex<String>>,
}

impl Tunnel {
    pub(super) fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tunnel = Self { address: listener.local_addr().unwrap(), heads: Arc::default() };
        let (server, heads) = (server.to_owned(), tunnel.heads.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, heads) = (server.clone(), heads.clone());
                thread::spawn(move || serve(client, &server, &heads));
            }
        });
        tunnel
    }

    pub(super) fn url(&self) -> String {
        format!("http://ada:p%40ss@{}", self.address)
    }

    pub(super) fn url_without_password(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The request lines and headers that it has been sent.
    pub(super) fn heads(&self) -> String {
        self.heads.lock().unwrap().clone()
    }
}

fn serve(mut client: TcpStream, server: &str, heads: &Mutex<String>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    heads.lock().unwrap().push_str(&head);
    if !head.contains(CREDENTIAL) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    }
    let mut server = TcpStream::connect(server)?;
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    let mut upstream = server.try_clone()?;
    thread::spawn(move || {
        let copied = io::copy(&mut reader, &mut upstream);
        upstream.shutdown(Shutdown::Both).and(copied)
    });
    io::copy(&mut server, &mut client)?;
    client.shutdown(Shutdown::Both)
}
