//! Asking an MCP server for its tools, for the commands that write and check policies. A serving
//! gateway never does this.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use toolgate_control::pool::Pools;
use toolgate_engine::call::mcp::MODERN;
use toolgate_engine::policy::Policy;
use toolgate_engine::rules::lint::Tool;
use toolgate_engine::text::{inert, shorten};

use crate::mcp::sessions;
use crate::sse::{Parts, Splitter};
use crate::upstream::Client;

const PATIENCE: Duration = Duration::from_secs(30);
const MOST_BYTES: usize = 32 << 20;
const MOST_PAGES: usize = 200;
const VERSION_HEADER: &str = "mcp-protocol-version";

struct Survey<'a> {
    policy: &'a Policy,
    client: Client,
    /// What each request carries once the server has answered.
    headers: HeaderMap,
}

/// Every tool that a policy's server lists, asked with the policy's credential.
pub async fn tools(policy: &Policy) -> Result<Vec<Tool>> {
    let client = Client::new(policy, &Pools::default()).map_err(anyhow::Error::msg)?;
    let listed =
        tokio::time::timeout(PATIENCE, Survey { policy, client, headers: HeaderMap::new() }.run()).await;
    let listed = listed.unwrap_or_else(|_| Err(anyhow!("it did not answer within {} s", PATIENCE.as_secs())));
    listed.with_context(|| format!("cannot list the tools of {}", policy.upstream.base()))
}

impl Survey<'_> {
    async fn run(mut self) -> Result<Vec<Tool>> {
        let us = json!({"name": "toolgate", "version": env!("CARGO_PKG_VERSION")});
        let hello = self
            .ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": us}))
            .await;
        let version =
            hello.as_ref().ok().and_then(|hello| hello.get("protocolVersion")?.as_str()).unwrap_or(MODERN);
        self.headers.insert(VERSION_HEADER, version.parse()?);
        if let Err(refusal) = hello {
            let meta = json!({"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}, "io.modelcontextprotocol/clientInfo": us});
            return self.pages(json!({"_meta": meta})).await.map_err(|_| refusal);
        }
        self.send(
            http::Method::POST,
            "notifications/initialized",
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string(),
        )
        .await?;
        let tools = self.pages(json!({})).await;
        if self.headers.contains_key(sessions::HEADER) {
            let _ = self.send(http::Method::DELETE, "", String::new()).await;
        }
        tools
    }

    async fn pages(&mut self, mut params: Value) -> Result<Vec<Tool>> {
        let mut tools = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.ask("tools/list", params.clone()).await?;
            let listed = page.get("tools").and_then(Value::as_array).context("its answer holds no list")?;
            tools.extend(listed.iter().filter_map(|tool| {
                Some(Tool { name: tool.get("name")?.as_str()?.into(), definition: tool.clone() })
            }));
            match page.get("nextCursor").filter(|cursor| cursor.is_string()).zip(params.as_object_mut()) {
                Some((cursor, params)) => params.insert("cursor".into(), cursor.clone()),
                None => return Ok(tools),
            };
        }
        bail!("its list has more than {MOST_PAGES} pages")
    }

    async fn send(
        &self,
        verb: http::Method,
        method: &str,
        body: String,
    ) -> Result<http::Response<hyper::body::Incoming>> {
        let request = http::Request::builder().method(verb).uri(self.policy.upstream.target("", "")?);
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, text/event-stream");
        let mut request = request.header("mcp-method", method).body(body.into())?;
        request.headers_mut().extend(self.headers.clone());
        Ok(self.client.send(request).await.map_err(|refusal| anyhow!(refusal.detail))?.0)
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let (head, mut body) = self.send(http::Method::POST, method, message.to_string()).await?.into_parts();
        match head.status.as_u16() {
            200 => self
                .headers
                .extend(head.headers.get(sessions::HEADER).map(|id| (sessions::HEADER, id.clone()))),
            401 | 403 => bail!("it answered {}, so it needs a credential, or another", head.status),
            _ => bail!("it answered {}; is this the URL of a Streamable HTTP MCP endpoint?", head.status),
        }
        let answer_in = |bytes: &[u8]| {
            serde_json::from_slice::<Value>(bytes).ok().filter(|message| message.get("method").is_none())
        };
        let (mut splitter, mut whole) = (Splitter::default(), Vec::new());
        let answer = loop {
            let Some(frame) = body.frame().await.filter(|_| whole.len() < MOST_BYTES) else {
                break answer_in(&whole);
            };
            let chunk = frame?.into_data().unwrap_or_default();
            whole.extend_from_slice(&chunk);
            splitter.push(&chunk);
            if let Some(answer) =
                std::iter::from_fn(|| splitter.next()).find_map(|event| answer_in(&Parts::of(&event).data))
            {
                break Some(answer);
            }
        };
        let answer = answer
            .context("its answer is not JSON-RPC; is this the URL of a Streamable HTTP MCP endpoint?")?;
        let error = answer.pointer("/error/message").and_then(Value::as_str).unwrap_or_default();
        answer
            .get("result")
            .cloned()
            .with_context(|| format!("it refused `{method}`: {}", inert(&shorten(error, 200))))
    }
}
