# mypy: allow-untyped-calls, allow-untyped-defs
"""The scripted engine, but writing the time at which a chunk leaves in place of each `MARK`."""

import asyncio
import re
import subprocess
import sys
import time

from aiohttp import web

from tests.support import scripted_engine
from tests.support.server import ROOT, eventually

MARK = "@@"
STAMP = re.compile(rb"@(\d+)@")  # Nanoseconds on the monotonic clock, which all processes share.


class StampingServer(scripted_engine.Server):
    async def stream(self, request, script, opening, pieces, closing):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        for index, piece in enumerate(pieces):
            if index and script.chunk_delay_s:
                await asyncio.sleep(script.chunk_delay_s)
            stamped = piece.replace(MARK.encode(), b"@%d@" % time.monotonic_ns())
            await response.write(stamped if index else opening + stamped)
        await response.write_eof(closing)
        return response


class StampingEngine(scripted_engine.ScriptedEngine):
    def start(self):
        command = [sys.executable, "-m", "gateway_bench.engine", str(self.port)]
        self.process = subprocess.Popen(command, cwd=ROOT / "scripts")
        eventually(self._answers)
        return self

    def num_requests(self) -> int:
        return len(self.log()["requests"])

    def _answers(self):
        try:
            return self.log()
        except OSError:
            return None


if __name__ == "__main__":
    web.run_app(
        StampingServer("chat").app(),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        handler_cancellation=True,
        access_log=None,
        print=None,
        backlog=4096,
    )
