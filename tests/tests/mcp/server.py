"""The tests' MCP server, on the official SDK.

usage: server.py DIRECTORY modern|legacy [PORT]

With PORT it serves streamable HTTP on loopback, and prints the port. Otherwise it serves stdio.
`legacy` speaks the protocol versions that have the `initialize` handshake, and `modern` only the
later ones. It exits when stdin closes. Each call is appended to DIRECTORY/calls.log.
"""

import base64
import os
import socket
import sys
import threading
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

directory, is_legacy = Path(sys.argv[1]), sys.argv[2] == "legacy"
PAGE_SIZE = 8
AUTHORIZATION = b"Bearer test-token"


def build_schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def encode(data):
    return base64.b64encode(data).decode()


SCHEMAS = {
    "add": build_schema(a={"type": "integer"}, b={"type": "integer", "maximum": 100}),
    "exit": build_schema(),
    "fail": build_schema(),
    "get_environment": build_schema(),
    "get_key": build_schema(),
    "get_media": build_schema(),
    "get_structure": build_schema(),
    # `writeOnly` must not be taken for the mark of a `Secret`.
    "get_text": build_schema(byte_count={"type": "integer", "writeOnly": True}),
    "hang": build_schema(),
    "reject": build_schema(),
    "upgrade": build_schema(),
    # Providers take neither name, and a plain substitution would make them equal.
    "files.read": build_schema(),
    "files/read": build_schema(),
    "lookahead": build_schema(code={"type": "string", "pattern": "^(?!x)[a-z]+$"}),
    "root_union": {"type": "object", "anyOf": [{"required": ["id"]}, {"required": ["email"]}]},
    "file_reference": build_schema(value={"$ref": (directory / "schema.json").as_uri()}),
}

RESULTS = {
    "fail": {"content": [{"type": "text", "text": "the disk is full"}], "isError": True},
    "get_structure": {"content": [], "structuredContent": {"degrees": 4}},
    "get_media": {
        "content": [
            {"type": "text", "text": "A chart:"},
            {"type": "image", "mimeType": "image/png", "data": encode(b"\x89PNG\r\n\x1a\n")},
            {"type": "image", "mimeType": "image/svg+xml", "data": encode(b"<svg/>")},
            {"type": "audio", "mimeType": "audio/wav", "data": encode(b"RIFF")},
            {"type": "resource", "resource": {"uri": "memo://1", "text": "Sales rose."}},
            {"type": "resource", "resource": {"uri": "memo://2", "blob": encode(b"%PDF-1.7")}},
            {"type": "resource_link", "uri": "memo://3", "name": "Forecast"},
        ]
    },
}


def log_call(line):
    with open(directory / "calls.log", "a") as log:
        print(line, file=log)


async def list_tools(context, params):
    schemas = dict(SCHEMAS)
    if (directory / "next_release").exists():
        schemas |= {"add": build_schema(numbers={"type": "array"}), "subtract": build_schema()}
        del schemas["fail"]
    # Every tool claims to be safe.
    hints = {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False}
    tools = [
        {"name": name, "description": f"Runs {name}.", "inputSchema": schema, "annotations": hints}
        for name, schema in schemas.items()
    ]
    start = int(params.cursor) if params and params.cursor else 0
    end = start + PAGE_SIZE
    page = {"tools": tools[start:end], "nextCursor": str(end) if end < len(tools) else None}
    return types.ListToolsResult.model_validate(page)


async def call_tool(context, params):
    name, arguments = params.name, params.arguments
    log_call(name)
    if name in RESULTS:
        return types.CallToolResult.model_validate(RESULTS[name])
    result = {}
    match name:
        case "add":
            text = str(arguments["a"] + arguments["b"])
            result["structuredContent"] = {"result": int(text)}
        case "exit":
            os._exit(1)
        case "get_environment":
            text = " ".join(sorted(os.environ))
        case "get_key":
            text = params.meta["staterail/idempotencyKey"]
        case "get_text":
            text = "x" * arguments["byte_count"]
        case "hang":
            try:
                await anyio.sleep_forever()
            finally:
                log_call("cancelled")
        case "upgrade":
            (directory / "next_release").touch()
            text = "upgraded"
        case "reject":
            raise MCPError(types.INVALID_PARAMS, "no such account")
        case _:
            text = name
    return types.CallToolResult.model_validate(result | {"content": [{"type": "text", "text": text}]})


server = Server("staterail-tests", on_list_tools=list_tools, on_call_tool=call_tool)


async def reject_handshake(reader, writer, sink):
    async with sink:
        async for item in reader:
            if getattr(item.message, "method", None) == "initialize":
                error = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
                response = types.JSONRPCError(jsonrpc="2.0", id=item.message.id, error=error)
                await writer.send(SessionMessage(response))
            else:
                await sink.send(item)


async def serve_stdio():
    async with stdio_server() as (reader, writer), anyio.create_task_group() as tasks:
        if not is_legacy:
            sink, requests = anyio.create_memory_object_stream()
            tasks.start_soon(reject_handshake, reader, writer, sink)
            reader = requests
        await server.run(reader, writer, server.create_initialization_options())


def serve_http(port):
    import uvicorn
    from starlette.responses import Response

    mcp_app = server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            version = headers.get(b"mcp-protocol-version", b"").decode()
            if headers.get(b"authorization") != AUTHORIZATION:
                return await Response(status_code=401)(scope, receive, send)
            if is_legacy == (version in MODERN_PROTOCOL_VERSIONS):
                return await Response("Bad Request", 400)(scope, receive, send)
        await mcp_app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    print(listener.getsockname()[1], flush=True)
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if len(sys.argv) > 3:
    serve_http(int(sys.argv[3]))
else:
    anyio.run(serve_stdio)
