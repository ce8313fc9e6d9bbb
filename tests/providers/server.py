"""The server: it routes a request to its provider, records it, and replies from a script."""

import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

from tests.providers.base import (
    CHARACTERS_PER_TOKEN,
    PAUSED,
    Exchange,
    Memory,
    OpenServerTool,
    Refusal,
    Reply,
    Request,
)
from tests.providers.bedrock import Converse, Invoke
from tests.providers.claude import Messages
from tests.providers.clients import make_client
from tests.providers.gemini import Gemini
from tests.providers.mistral import Mistral
from tests.providers.openai import Chat, Responses

ROUTES = {
    r"/v1/messages": Messages,
    r"/chat/completions": Chat,
    r"/responses": Responses,
    r"/mistral/chat/completions": Mistral,
    r"/v1beta/models/(?P<model>.+):generateContent": Gemini,
    r"/model/(?P<model>.+)/converse": Converse,
    r"/model/(?P<model>.+)/invoke": Invoke,
}


class MockProviders:
    def __init__(self, url):
        self.url = url
        self.exchanges = []
        self.script = []
        self.faults = []
        self.minute = 0  # The time, by which cache entries expire
        self._memory = defaultdict(Memory)
        self._responses = {}
        self._lock = threading.Lock()

    @property
    def script(self):
        """The replies still to give, or a function from an `Exchange` to its reply.

        A reply is text, a `call(...)`, a list of calls, `PAUSED`, an `OpenServerTool`, or an
        exception, which gives a 500 or, if it is a `Refusal`, its status. It is "ok" when none is
        left. A request that breaks a rule uses none.
        """
        return self._script

    @script.setter
    def script(self, script):
        self._script = script if callable(script) else list(script or [])

    def client(self, name, **options):
        return make_client(name, self.url, **options)

    def respond(self, path, body):
        request = self._read(path, body)
        exchange = Exchange(body, request.parts)
        with self._lock:
            self.exchanges.append(exchange)
            number = len(self.exchanges)
            try:
                request.check()
            except Refusal as refusal:
                exchange.refusal = str(refusal)
                return 400, request.error(400, exchange.refusal)
            request.minute = self.minute
            exchange.cached = request.use_cache(self._memory[request.model])
            exchange.written = request.written
            scripted = self.script or ["ok"]
            if not callable(scripted):
                scripted = scripted.pop(0)
        if callable(scripted):
            scripted = scripted(exchange)  # Outside the lock, so it can wait for another request.
        if isinstance(scripted, Refusal):
            return scripted.status, request.error(scripted.status, str(scripted))
        if isinstance(scripted, Exception):
            return 500, request.error(500, str(scripted))
        reply = to_reply(scripted, number)
        if reply.server_tool and not request.has_server_tools:
            raise ValueError(f"{path} has no server tools. Script them for Claude's own API.")
        tokens = exchange.size // CHARACTERS_PER_TOKEN
        return 200, request.answer(reply, tokens, exchange.cached // CHARACTERS_PER_TOKEN)

    def _read(self, path, body):
        for pattern, api in ROUTES.items():
            if found := re.fullmatch(pattern, path):
                model = found.groupdict().get("model") or body["model"]
                return api(model, body, self._responses)
        raise ValueError(f"The mock does not serve {path}.")


def to_reply(scripted, number):
    reply = Reply(f"{number:05}")
    if isinstance(scripted, str):
        reply.text = scripted
        return reply
    if scripted is PAUSED:
        scripted = OpenServerTool([])
    if isinstance(scripted, OpenServerTool):
        reply.server_tool = True
        scripted = scripted.calls
    for index, call in enumerate(scripted if isinstance(scripted, list) else [scripted]):
        # Mistral's ids are nine letters or digits, and the others accept those.
        reply.calls.append({**call, "id": call.get("id") or f"c{reply.id}{index:03}"})
    return reply


def encode(answer):
    if isinstance(answer, dict):
        return "application/json", json.dumps(answer).encode()
    lines = []
    for name, data in answer:
        if name:
            lines.append(f"event: {name}\n")
        lines.append(f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n")
    return "text/event-stream", "".join(lines).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server.mock
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, answer = mock.respond(unquote(urlsplit(self.path).path), body)
        except Exception as fault:
            mock.faults.append(fault)
            status, answer = 500, Request.error(500, f"The mock failed: {fault!r}")
        content_type, payload = encode(answer)
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        pass


@contextmanager
def mock_providers():
    """Run the server. A fault in a script or in the mock is raised again on leaving."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mock = server.mock = MockProviders(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()
            if mock.faults:
                raise mock.faults[0]


@contextmanager
def recording_providers():
    """Give three clients of models that do not think, and the bodies of their accepted requests."""
    requests = []

    def record(exchange):
        requests.append(exchange.body)
        return "ok"

    with mock_providers() as mock:
        mock.script = record
        yield SimpleNamespace(
            requests=requests,
            openai=mock.client("openai-chat", model="gpt-4.1"),
            anthropic=mock.client("anthropic", model="claude-sonnet-4-6"),
            gemini=mock.client("gemini", model="gemini-2.5-flash"),
        )
