//! The official Rust SDK on both sides of the gateway.

use std::sync::Arc;

use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::*,
    service::{ClientLifecycleMode, ClientServiceExt, RequestContext},
    transport::{
        StreamableHttpClientTransport, StreamableHttpServerConfig, StreamableHttpService,
        auth::{AuthClient, AuthorizationRequest, OAuthState},
        streamable_http_client::StreamableHttpClientTransportConfig,
        streamable_http_server::session::local::LocalSessionManager,
    },
};

use crate::support::{Browser, Gate, PASSWORD, REDIRECT, client, json, soon};

struct Tools;

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name, read_only| json!({ "name": name, "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": read_only } });
        Ok(ListToolsResult::with_all_items(
            serde_json::from_value(json!([tool("read", true), tool("write", false)])).unwrap(),
        ))
    }

    /// Tells which revision the call came in, and whether with credentials.
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let headers = &context.extensions.get::<http::request::Parts>().unwrap().headers;
        let text =
            format!("{:?} {:?}", headers["mcp-protocol-version"], headers.get("authorization"));
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

async fn start_server() -> String {
    let service = StreamableHttpService::new(
        || Ok(Tools),
        Arc::new(LocalSessionManager::default()),
        StreamableHttpServerConfig::default(),
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(socket), service),
            );
        }
    });
    origin
}

#[tokio::test]
async fn rmcp_signs_in_and_calls_in_both_eras_given_only_the_url() {
    let mut gate = Gate::new().await;
    gate.server.origin = start_server().await;
    gate.configure(
        "",
        "[[rules]]\ntools = ['*']\nrequire = 'tool.read_only'\n[[limits]]\nrate = '2/day'",
    )
    .await;
    gate.serve().await;
    gate.add_user("alice", "").await;
    let (url, http) = (gate.url("/a/mcp"), client().build().unwrap());

    let mut oauth = OAuthState::new(&url, Some(http.clone())).await.unwrap();
    oauth
        .start_authorization(AuthorizationRequest::new(REDIRECT).with_client_name("rmcp"))
        .await
        .unwrap();
    let browser = Browser::new(&gate);
    let sign_in = browser.open(&oauth.get_authorization_url().await.unwrap()).await;
    let signed_in =
        browser.submit(&sign_in, &[("username", "alice"), ("password", PASSWORD)]).await;
    let allowed = browser.allow(&browser.follow(signed_in).await).await;
    oauth.handle_callback_url(allowed.header("location")).await.unwrap();
    let http = AuthClient::new(http, oauth.into_authorization_manager().unwrap());

    let stateless =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let mut refusals = Vec::new();
    for (lifecycle, revision) in
        [(stateless, "2026-07-28"), (ClientLifecycleMode::Initialize, "2025-11-25")]
    {
        let transport = StreamableHttpClientTransport::with_client(
            http.clone(),
            StreamableHttpClientTransportConfig::with_uri(&*url),
        );
        let session = soon(().serve_with_lifecycle(transport, lifecycle)).await.unwrap();
        let result = soon(session.call_tool(CallToolRequestParams::new("read"))).await.unwrap();
        assert_eq!(result.content[0].as_text().unwrap().text, format!("{revision:?} None"));
        let tools = soon(session.list_all_tools()).await.unwrap();
        assert!(tools.iter().map(|tool| &tool.name).eq(["read"]));
        let tool = if refusals.is_empty() { "write" } else { "read" };
        refusals.push(
            soon(session.call_tool(CallToolRequestParams::new(tool)))
                .await
                .unwrap_err()
                .to_string(),
        );
        session.cancel().await.unwrap();
    }
    assert!(
        refusals[0].contains("Unknown tool: write") && refusals[1].contains("HTTP 429"),
        "{refusals:?}"
    );
}
