"""The real OpenAI, Anthropic and Gemini clients, pointed at a loopback server that records."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI

# One body that each provider's client can read as the answer "ok".
ANSWER = {
    "id": "1",
    "model": "m",
    "choices": [
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}
    ],
    "type": "message",
    "role": "assistant",
    "content": [{"type": "text", "text": "ok"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1, "output_tokens": 1},
    "candidates": [{"content": {"role": "model", "parts": [{"text": "ok"}]}}],
}


class Providers:
    def __init__(self, url, requests):
        self.requests = requests
        options = {"api_key": "unused", "base_url": url, "max_retries": 0}
        self.openai = ChatOpenAI(model="gpt-4.1", **options)
        self.anthropic = ChatAnthropic(model="claude-sonnet-4-6", **options)
        self.gemini = ChatGoogleGenerativeAI(model="gemini-2.5-flash", **options)


@contextmanager
def recording_providers():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            body = json.dumps(ANSWER).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Providers(f"http://127.0.0.1:{server.server_port}", requests)
        server.shutdown()
