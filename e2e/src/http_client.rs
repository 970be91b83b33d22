use std::pin::Pin;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;

type Connection = hyper::client::conn::http1::SendRequest<Full<Bytes>>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A request, sent exactly as written on a connection of its own when it is awaited.
#[derive(Clone)]
pub struct Call {
    address: String,
    request: http::Request<Full<Bytes>>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    /// `line` is `METHOD /path?query`.
    pub fn new(address: &str, line: &str) -> Self {
        let (method, target) = line.split_once(' ').unwrap();
        let request =
            http::Request::builder().method(method).uri(target).header("host", address).body(Full::default());
        Self { address: address.into(), request: request.unwrap() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.request.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("authorization", &format!("Bearer {key}"))
    }

    pub fn body(mut self, kind: &str, body: impl Into<Bytes>) -> Self {
        *self.request.body_mut() = Full::new(body.into());
        self.header("content-type", kind)
    }

    pub fn json(self, body: impl ToString) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn form(self, body: &str) -> Self {
        self.body("application/x-www-form-urlencoded", body.to_owned())
    }

    /// Answers as soon as the headers have come.
    pub async fn open(self) -> Result<http::Response<Incoming>, Failure> {
        Ok(self.connect().await?.send_request(self.request).await?)
    }

    /// Sends it on the connection of an earlier call, if there is one, and reads the whole reply.
    pub async fn send(self, kept: &mut Option<Connection>) -> Result<Reply, Failure> {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        connection.ready().await?;
        let (head, body) = connection.send_request(self.request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        *kept = Some(connection);
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let stream = tokio::net::TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// Sends it in the background. Aborting the task hangs up.
    pub fn spawn(self) -> tokio::task::JoinHandle<Reply> {
        tokio::spawn(self.into_future())
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = Pin<Box<dyn Future<Output = Reply> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.send(&mut None).await.unwrap() })
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The status, and the reason if this is a refusal or a hold on any door: `200`, `403 denied`.
    pub fn summary(&self) -> String {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let places = ["/reason", "/result/_meta/toolgate.dev~1refusal/reason", "/error/data/reason"];
        let reason = places.iter().find_map(|place| json.pointer(place)?.as_str());
        format!("{} {}", self.status, reason.unwrap_or_default()).trim().to_owned()
    }

    /// The id of the request that holds this HTTP call.
    #[track_caller]
    pub fn action(&self) -> String {
        assert_eq!(self.status, 428, "{self:?}");
        self.json()["action_id"].as_str().unwrap().to_owned()
    }
}
