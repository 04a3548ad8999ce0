//! Serves one page over HTTP, with a fixed number of threads and a deadline for each client.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

const WORKERS: usize = 16;
const MAX_REQUEST: usize = 16 * 1024;
const MAX_HEADERS: usize = 128;
/// For the whole request, however slowly it trickles in.
const PATIENCE: Duration = Duration::from_secs(3);

/// Answers `GET /metrics` with what `scrape` returns.
pub fn serve(listener: &TcpListener, scrape: impl Fn() -> String + Sync) -> ! {
    let work = || -> ! {
        loop {
            match listener.accept() {
                Ok((stream, _)) => drop(answer(stream, &scrape)),
                // Most likely out of descriptors, which an instant retry cannot mend.
                Err(_) => thread::sleep(Duration::from_millis(50)),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..WORKERS {
            scope.spawn(work);
        }
        work()
    })
}

fn answer(mut stream: TcpStream, scrape: impl Fn() -> String) -> io::Result<()> {
    let request = read_request(&mut stream)?;
    let request = request.as_ref().map(|(method, path)| (&**method, &**path));
    let (status, body) = match request {
        Some(("GET" | "HEAD", "/metrics")) => ("200 OK", scrape()),
        Some(("GET" | "HEAD", _)) => ("404 Not Found", "The only page is /metrics.\n".into()),
        Some(_) => ("405 Method Not Allowed", "Use GET.\n".into()),
        None => {
            let why = format!("A request is HTTP/1, and at most {MAX_REQUEST} bytes.\n");
            ("400 Bad Request", why)
        }
    };
    let mut response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {}; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        prometheus::TEXT_FORMAT,
        body.len()
    );
    if !matches!(request, Some(("HEAD", _))) {
        response += &body;
    }
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(response.as_bytes())
}

/// The method, and the path without its query. `None` is a request that is bad or too long.
fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut buffer, mut len) = ([0; MAX_REQUEST], 0);
    let deadline = Instant::now() + PATIENCE;
    while len < MAX_REQUEST {
        // A timeout of zero is an error, which ends the connection.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut buffer[len..])? {
            0 => break,
            read => len += read,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..len]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|it| it.split('?').next());
                return Ok(request.method.map(Into::into).zip(path.map(Into::into)));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_page_is_served_and_silent_clients_do_not_keep_it_from_others() -> io::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        thread::spawn(move || serve(&listener, || "page\n".into()));
        let _silent = [(); WORKERS].map(|()| TcpStream::connect(address).unwrap());
        let endless = format!("GET /{}", "a".repeat(MAX_REQUEST - 5));
        for (request, status, ending) in [
            (
                "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n",
                "200",
                "\r\n\r\npage\n",
            ),
            ("GET /metrics?a=b HTTP/1.0\n\n", "200", "page\n"),
            ("HEAD /metrics HTTP/1.1\r\n\r\n", "200", "close\r\n\r\n"),
            ("GET / HTTP/1.1\r\n\r\n", "404", "/metrics.\n"),
            ("POST /metrics HTTP/1.1\r\n\r\n", "405", "GET.\n"),
            ("\x16\x03\x01", "400", "bytes.\n"),
            (&endless, "400", "bytes.\n"),
        ] {
            let mut stream = TcpStream::connect(address)?;
            stream.set_read_timeout(Some(PATIENCE * 10))?;
            stream.write_all(request.as_bytes())?;
            let response = io::read_to_string(stream)?;
            assert!(
                response.starts_with(&format!("HTTP/1.1 {status}")),
                "{response}"
            );
            assert!(response.ends_with(ending), "{response}");
        }
        Ok(())
    }
}
