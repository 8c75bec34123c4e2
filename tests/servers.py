"""A stand-in for an OpenAI-compatible server, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def images_in(request):
    content = request["messages"][0]["content"]
    return [] if isinstance(content, str) else [part["image_url"]["url"] for part in content if "image_url" in part]


def prompt_of(request):
    content = request["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def subtask(start_s, end_s, short, **fields):
    texts = {"scene": "A kitchen.", "lighting": "Daylight", "action_short": short}
    texts |= {"action_medium": f"They {short}.", "action_detail": f"With the right hand, they {short}."}
    return {
        "start_time": start_s,
        "end_time": end_s,
        "segment_type": "manipulation",
        "visual_clear": True,
        **texts,
        **fields,
    }


def reply(*parts, **fields):
    return json.dumps({"content": "real", "task_completed": "unknown", "subtasks": parts} | fields)


def subtasks(request):
    """Two halves."""
    end_s = float(re.search(r"from 0 to ([\d.]+\d)", prompt_of(request))[1])
    return reply(subtask(0, end_s / 2, "reach for the cup"), subtask(end_s / 2, end_s, "lift the cup"))


def sensible(request):
    if "subtasks" in prompt_of(request):
        return subtasks(request)
    if images_in(request):
        return json.dumps({"think": "a hand", "action": "Pick up the orange."})
    return json.dumps({"rephrasings": [f"{verb} the orange." for verb in ("Lift", "Grab", "Take", "Get", "Grasp")]})


class MockVlm(ThreadingHTTPServer):
    """`answer(request)` returns the model's text, or a status, a body and headers."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer, self.models = sensible, ["mock-vlm"]
        self.requests, self.keys = [], set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, json.dumps({"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.add(self.headers["Authorization"])
        answer = self.server.answer(request)
        if isinstance(answer, str):
            answer = 200, json.dumps({"choices": [{"message": {"content": answer}}]})
        self.send(*answer)

    def send(self, status, body, headers=()):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body.encode()))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *details):
        pass
