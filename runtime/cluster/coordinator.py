"""The process that the hosts of a run meet at: `python -m prejit.runtime.cluster.coordinator`.

It holds JAX's coordination service, and stands in front of it, because that service answers every
mishap by aborting its clients. Here hosts are counted before they connect to it, and told in words
when one is lost. It is a process of its own so that it outlives host 0 for as long as that takes.

Each host sends lines: `ID COUNT` first, then an empty one every second, and `done` last. It is sent
`port NUMBER` once all have arrived, `error TEXT` if something is wrong, and empty lines otherwise.
"""

import asyncio
import contextlib
import os
import socket
import sys

from prejit.compat import jaxlib_clients

_FOREVER = 1 << 24  # Seconds. Noticing silence is this module's job, not the service's.


class _Meeting:
    def __init__(self, hosts: int, service_port: int, silence: float) -> None:
        self.hosts, self.service_port, self.silence = hosts, service_port, silence
        self.members: dict[int, asyncio.StreamWriter] = {}
        self.arrived: set[int] = set()
        self.error = ""

    def tell_all(self, line: str) -> None:
        for writer in self.members.values():
            writer.write(f"{line}\n".encode())

    def fail(self, error: str) -> None:
        self.error = self.error or error
        self.tell_all(f"error {self.error}")

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one connection. One that does not greet as a host is dropped."""
        with contextlib.closing(writer), contextlib.suppress(ValueError, OSError):
            number, count = map(int, (await self._next_line(reader)).split())
            if count != self.hosts:
                self.fail(f"process {number} expects {count} hosts, and process 0 {self.hosts}")
            elif number in self.arrived:
                self.fail(f"two processes have the process_id {number}")
            if self.error:
                writer.write(f"error {self.error}\n".encode())
                return
            self.members[number] = writer
            self.arrived.add(number)
            if len(self.arrived) == self.hosts:
                self.tell_all(f"port {self.service_port}")
            fate = await self._watch(reader)
            del self.members[number]
            if fate:
                self.fail(f"process {number} {fate}")

    async def _watch(self, reader: asyncio.StreamReader) -> str:
        try:
            while (line := await self._next_line(reader)) == b"\n":
                pass
        except TimeoutError:
            return f"has been silent for {self.silence:g} s"
        except OSError:
            return "died"
        return "" if line == b"done\n" else "died"

    async def _next_line(self, reader: asyncio.StreamReader) -> bytes:
        return await asyncio.wait_for(reader.readline(), self.silence)


async def _serve(listener: socket.socket, hosts: int, timeout: float, silence: float) -> None:
    interface = listener.getsockname()[0]
    with socket.create_server((interface, 0), family=listener.family) as spare:
        port = spare.getsockname()[1]
    address = f"[{interface}]:{port}" if ":" in interface else f"{interface}:{port}"
    _service = jaxlib_clients.coordination_service(
        address, hosts, _FOREVER
    )  # Lives as long as this.
    meeting = _Meeting(hosts, port, silence)
    await asyncio.start_server(meeting.attend, sock=listener)
    deadline = asyncio.get_running_loop().time() + timeout
    while meeting.members or not (meeting.arrived or meeting.error):
        await asyncio.sleep(0.25)
        meeting.tell_all("")
        absent = sorted(set(range(hosts)) - meeting.arrived)
        if absent and asyncio.get_running_loop().time() > deadline:
            meeting.fail(
                f"only {len(meeting.arrived)} of {hosts} hosts arrived within {timeout:g} s: "
                f"process {', '.join(map(str, absent[:8]))} did not"
            )
    os._exit(0)  # The service would wait for clients that are gone.


if __name__ == "__main__":
    _descriptor, _hosts, *_seconds = sys.argv[1:]
    asyncio.run(_serve(socket.socket(fileno=int(_descriptor)), int(_hosts), *map(float, _seconds)))
