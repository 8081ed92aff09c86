//! Lets the pages in `caller.jwt.origins` read the proxy's answers.

use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};

use crate::body::{Body, full};
use crate::config::Config;

const PREFLIGHT_SECONDS: u32 = 600;

/// The request's origin, if it is listed.
pub fn origin(request: &HeaderMap, config: &Config) -> Option<HeaderValue> {
    let (origin, listed) = (request.get(header::ORIGIN)?, &config.jwt.as_ref()?.origins);
    listed.iter().any(|it| it == origin).then(|| origin.clone())
}

/// The answer to a listed origin's request, if that is a preflight. It allows every header that is
/// asked for, since SDKs add their own, and none but a few go on to the gateway.
pub fn preflight<B>(request: &Request<B>) -> Option<Response<Body>> {
    let asked = request.headers();
    if request.method() != Method::OPTIONS {
        return None;
    }
    asked.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
    let mut response = Response::new(full(""));
    *response.status_mut() = StatusCode::NO_CONTENT;
    let (headers, methods) = (
        response.headers_mut(),
        HeaderValue::from_static("GET, POST"),
    );
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, methods);
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, PREFLIGHT_SECONDS.into());
    for names in asked.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    Some(response)
}

pub fn allow(response: &mut HeaderMap, origin: HeaderValue) {
    let exposed = HeaderValue::from(header::RETRY_AFTER);
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    response.append(header::VARY, header::ORIGIN.into());
}
