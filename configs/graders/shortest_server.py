"""An HTTP grader for `whole_group: true`: the shortest right response earns a bonus, at the
weight that `component_weights` gives `shortest`.

Run it with a port as its argument, or without one to take any that is free.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        responses = request["responses"]
        right = [text for text in responses if request["ground_truth"] in text]
        shortest = min(right, key=len, default=None)
        result = [{"score": text in right, "shortest": text == shortest} for text in responses]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"result": result}).encode())


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
