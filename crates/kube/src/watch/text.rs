//! Makes the API server's answers valid UTF-8. It passes on a claim's parameters byte for byte.

use axum::body::{Body, Bytes};
use futures_util::TryStreamExt;
use kube::Client;

/// The same client, but with U+FFFD for each byte that would fail a whole answer.
pub(super) fn with_valid_text(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let client = client.clone();
        async move { Ok::<_, kube::Error>(client.send(request).await?.map(mend_body)) }
    };
    Client::new(tower::service_fn(send), namespace)
}

fn mend_body(body: kube::client::Body) -> Body {
    let mut begun = Vec::new();
    Body::from_stream(Body::new(body).into_data_stream().map_ok(move |it| mend(&mut begun, it)))
}

/// `begun` is the start of a character that the last chunk has cut off.
fn mend(begun: &mut Vec<u8>, chunk: Bytes) -> Bytes {
    if begun.is_empty() && str::from_utf8(&chunk).is_ok() {
        return chunk;
    }
    let bytes = [&std::mem::take(begun)[..], &chunk].concat();
    let unsure = bytes.utf8_chunks().last().map_or(0, |last| last.invalid().len());
    let (sure, rest) = bytes.split_at(bytes.len() - unsure);
    *begun = rest.to_vec();
    String::from_utf8_lossy(sure).into_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bad_bytes_change_wherever_the_chunks_end() {
        let bytes = ["é😀".as_bytes(), b"\xff\xf0\x9f", "€\n".as_bytes()].concat();
        for size in 1..=bytes.len() {
            let mut begun = Vec::new();
            let chunks = bytes.chunks(size).map(|it| mend(&mut begun, Bytes::copy_from_slice(it)));
            assert_eq!(Vec::from_iter(chunks.flatten()), "é😀\u{fffd}\u{fffd}€\n".as_bytes());
        }
    }
}
