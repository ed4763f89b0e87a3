"""A participant in a dblock saga, written from docs/saga-protocol.md with Python's standard library alone.

It reserves units of stock. Run it as: SECRET=whsec_... python3 participant.py FILE.db
It listens on a free port of loopback, and prints its address.
"""

import base64
import hashlib
import hmac
import json
import os
import re
import sqlite3
import sys
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = "reserve"
MAX_BODY = 2**20 + 2**14
KEY = base64.b64decode(os.environ["SECRET"].removeprefix("whsec_"))
SCHEMA = """
CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, state TEXT NOT NULL, input TEXT, output TEXT);
CREATE TABLE IF NOT EXISTS stock (units INTEGER NOT NULL, sold INTEGER NOT NULL);
INSERT INTO stock SELECT 10, 0 WHERE NOT EXISTS (SELECT 1 FROM stock);
"""


class Refusal(Exception):
    """A definite no."""


# These three functions are the participant's own work.


def reserve(db, wanted):
    db.execute("UPDATE stock SET units = units - ?", (wanted["units"],))
    (left,) = db.execute("SELECT units FROM stock").fetchone()
    if left < 0:
        raise Refusal("out of stock")
    return {"left": left}


def release(db, wanted, _output):
    db.execute("UPDATE stock SET units = units + ?", (wanted["units"],))


def sell(db, wanted, _output):
    db.execute("UPDATE stock SET sold = sold + ?", (wanted["units"],))


# The rest is the protocol. Each function returns a status and an answer.


def done(output=None):
    return 200, {"outcome": "done", "output": output}


def refused(reason):
    return 409, {"outcome": "refused", "reason": reason}


def failed(status, reason):
    return status, {"outcome": "failed", "reason": reason}


def store(db, key, state, given=None, output=None):
    db.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?)", (key, state, json.dumps(given), json.dumps(output)))


def serve_do(db, request, state, output):
    if state == "done":
        return done(output)
    if state == "refused":
        return refused(output)
    if state == "undone":
        return refused("the step has been undone")
    if state == "confirmed":
        return failed(410, "the step has been confirmed")

    db.execute("SAVEPOINT work")
    try:
        output = reserve(db, request.get("input"))
    except Refusal as refusal:
        db.execute("ROLLBACK TO work")
        if not request.get("must_finish"):
            store(db, request["key"], "refused", output=str(refusal))
        return refused(str(refusal))
    store(db, request["key"], "done", request.get("input"), output)
    return done(output)


def serve_end(db, request, state, given, output):
    final, work = {"undo": ("undone", release), "confirm": ("confirmed", sell)}[request["action"]]
    if state in (final, "refused"):
        return done()
    if state not in (None, "done"):
        return failed(410, "the step has ended the other way")
    if state == "done":
        work(db, given, output)
    store(db, request["key"], final)
    return done()


def serve(request):
    # IMMEDIATE locks the whole file, so the requests for one key are answered one at a time.
    with closing(sqlite3.connect(sys.argv[1], isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        row = db.execute("SELECT state, input, output FROM calls WHERE key = ?", (request["key"],)).fetchone()
        state, given, output = (row[0], json.loads(row[1]), json.loads(row[2])) if row else (None, None, None)
        if request["action"] == "do":
            reply = serve_do(db, request, state, output)
        else:
            reply = serve_end(db, request, state, given, output)
        db.execute("COMMIT")
        return reply


def is_signed(headers, body):
    timestamp = headers.get("webhook-timestamp", "")
    if not re.fullmatch(r"[0-9]{1,12}", timestamp) or abs(time.time() - int(timestamp)) > 300:
        return False
    signed = f"{headers['webhook-id']}.{timestamp}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(KEY, signed, hashlib.sha256))
    return any(hmac.compare_digest(expected, given.encode()) for given in headers.get("webhook-signature", "").split())


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            status, answer = self.respond()
        except (KeyError, TypeError, ValueError):
            status, answer = failed(400, "the request is malformed")
        except sqlite3.Error as error:
            status, answer = failed(500, str(error))
        body = json.dumps({"answers": self.headers.get("webhook-id", ""), **answer}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def respond(self):
        length = int(self.headers["Content-Length"])
        if not 0 <= length <= MAX_BODY:
            return failed(413, "the request is too large")
        body = self.rfile.read(length)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", self.headers["webhook-id"]):
            return failed(400, "the request's id is malformed")
        if not is_signed(self.headers, body):
            return failed(401, "the signature is wrong or too old")
        request = json.loads(body)
        if request["participant"] != NAME:
            return failed(404, "this is another participant")
        return serve(request)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with closing(sqlite3.connect(sys.argv[1])) as setup:
        setup.executescript(SCHEMA)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
