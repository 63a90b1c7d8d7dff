//! Serves the web page from the binary, and tells browsers how little to allow it.

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::Failure;
use crate::access::forbidden;

macro_rules! files {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../web/src/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files! {
    "actions.js" "api.js" "chart.css" "chart.js" "dom.js" "frame.css" "icon.svg" "index.html"
    "job.css" "job.js" "jobs.css" "jobs.js" "lending.js" "main.js" "map.js" "measured.js"
    "model.js" "node-parts.js" "node.js" "nodes.css" "nodes.js" "output.js" "overview.css"
    "overview.js" "parts.css" "parts.js" "place.js" "plot.js" "queue-tree.js" "queues.css"
    "queues.js" "runs.js" "scroll.js" "search.js" "session.js" "shares.js" "sign-in.js" "tiles.js"
    "timeline.js" "transcript.js" "unused.js" "use.js" "verdicts.js" "windows.js" "words.js"
};

/// With Trusted Types required and no policy allowed, no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

pub(crate) fn files<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, (name, text)| {
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("/".to_owned(), "text/html; charset=utf-8"),
            Some("css") => (format!("/web/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/web/{name}"), "image/svg+xml"),
            _ => (format!("/web/{name}"), "text/javascript; charset=utf-8"),
        };
        router.route(&path, get(([(header::CONTENT_TYPE, media_type)], *text)))
    })
}

/// Refuses a change that a browser says another site has asked for.
pub(crate) async fn guard(request: Request, next: Next) -> Response {
    let site = request.headers().get("sec-fetch-site");
    let is_foreign = site.is_some_and(|site| site == "cross-site" || site == "same-site");
    let mut response = if is_foreign && !request.method().is_safe() {
        Failure::from(forbidden("another site cannot send this request")).into_response()
    } else {
        next.run(request).await
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
